"""`--extra_metrics`: the terms of the error bound, the teacher's quality, and disentanglement."""

from collections.abc import Mapping, Sequence

import numpy as np

from continual_tf.data import embedded
from continual_tf.data.decode import Decoder
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.errors import UserError
from continual_tf.evaluation import metrics
from continual_tf.evaluation.inception import Inception
from continual_tf.evaluation.probe import STEPS, Probe
from continual_tf.evaluation.real_features import RealFeatures
from continual_tf.learner import Scores, Signature
from lts_tf.config import ReplayConfig

MIG_IMAGES = 5000
NEIGHBOUR_IMAGES = 2000  # Precision and recall compare every pair.
_CHUNK = 250

Signatures = Mapping[str, Signature]


def bound_terms(truth: np.ndarray, on_test: Sequence[np.ndarray], on_replay: Sequence[np.ndarray]) -> Scores:
    """Theorem 1 under the 0-1 loss: risk_test ≤ risk_replay + discrepancy + risk_reference.

    Each pair holds the classes given by the student h and by a reference h′ that stands for the ideal
    labelling. Eq. 30 is a supremum over all pairs, so this one pair estimates it from below.
    """
    disagreement = [float(np.mean(student != reference)) for student, reference in (on_test, on_replay)]
    return {
        "risk_test": float(np.mean(on_test[0] != truth)),
        "risk_replay": disagreement[1],
        "discrepancy": abs(disagreement[0] - disagreement[1]),
        "risk_reference": float(np.mean(on_test[1] != truth)),
    }


class Analysis:
    def __init__(self, config: ReplayConfig, layout: Layout) -> None:
        self._config, self._layout, self._wanted = config, layout, config.extra_metrics
        self._probes: dict[int, Probe] = {}
        self._steps = config.capped(STEPS)
        self._inception: Inception | None = None

    def check(self) -> None:
        """Refuses what cannot be measured, and loads InceptionV3 if it is wanted."""
        if "bound" in self._wanted and not self._layout.labelled:
            raise UserError("--extra_metrics=bound needs a run with labels.")
        if "mig" in self._wanted and "glyphs" not in self._layout.locations:
            raise UserError("--extra_metrics=mig needs glyphs in --seq: only its factors are known.")
        if {"fid", "inception"} & set(self._wanted) and not self._inception:
            self._inception = Inception.load(self._config.inception_weights)
            self._real_features = RealFeatures(self._inception)

    def scores(self, model: Signatures, tests: Sequence[Split | None]) -> dict[int, Scores]:
        self.check()
        scores: dict[int, Scores] = {}
        task_probe = Probe.of_tasks(tests, self._steps) if "probe" in self._wanted and any(tests) else None
        for task, test in enumerate(tests):
            if test is None or len(test) < 4 or not self._wanted:
                continue
            test, found = test.sample(len(test)), scores.setdefault(task, {})
            real = test.subset(np.arange(min(len(test), self._config.scored_images)))
            fake = _generated(model, task, len(real), self._config.seed)
            if "bound" in self._wanted:
                found |= self._bound(model, task, test, fake)
            if task_probe:
                probe = self._probe(task, test)
                found["probe_score"] = metrics.inception_score(probe(_reconstructed(model, real))[1])
                found |= _quality(probe(real.images())[0], probe(fake)[0], "probe_")
                found["probe_task_accuracy"] = float(np.mean(task_probe(fake)[1].argmax(1) == task))
            if self._inception:
                features, probabilities = self._inception(fake)
                found |= _quality(self._real_features(real), features)
                found["sample_inception_score"] = metrics.inception_score(probabilities)
                if "inception" in self._wanted:
                    found["inception_score"] = metrics.inception_score(self._inception(_reconstructed(model, real))[1])
            if "mig" in self._wanted and self._layout.locations[self._layout.tasks[task].source] == "glyphs":
                found["mig"] = self._mig(model, task)
        return scores

    def _probe(self, task: int, test: Split) -> Probe:
        """Trained on the second half of the test images, which leaves the first to measure it on."""
        if task not in self._probes:
            half = test.subset(np.arange(len(test) // 2, len(test)))
            classes = self._layout.outputs_after(task + 1)
            self._probes[task] = (
                Probe([half], classes, self._steps) if classes else Probe.of_rotations(half, self._steps)
            )
        return self._probes[task]

    def _bound(self, model: Signatures, task: int, test: Split, fake: np.ndarray) -> Scores:
        half, probe = slice(len(test) // 2), self._probe(task, test)
        on_test, on_replay = (
            [_apply(model["classify"], images, "probabilities").argmax(1), probe(images)[1].argmax(1)]
            for images in (test.images(half), fake)
        )
        return bound_terms(test.labels[half], on_test, on_replay)

    def _mig(self, model: Signatures, task: int) -> float:
        images, labels, factors = embedded.glyphs(MIG_IMAGES, seed=3)
        mine = np.isin(labels, [int(name) for name in self._layout.tasks[task].classes])
        resized = np.stack([Decoder(self._layout.size)("", image).pixels for image in images[mine]])
        return metrics.mutual_information_gap(
            _apply(model["encode"], resized[..., : self._layout.channels], "mean"), factors[mine]
        )


def _quality(real: np.ndarray, fake: np.ndarray, prefix: str = "") -> Scores:
    """Of the teacher's samples, from their features and those of real images."""
    precision, recall = metrics.precision_recall(real[:NEIGHBOUR_IMAGES], fake[:NEIGHBOUR_IMAGES])
    return {
        f"{prefix}fid": metrics.frechet_distance(real, fake),
        f"{prefix}kid": metrics.kernel_distance(real, fake),
        f"{prefix}precision": precision,
        f"{prefix}recall": recall,
    }


def _reconstructed(model: Signatures, real: Split) -> np.ndarray:
    return _apply(model["reconstruct"], real.images(), "images")


def _apply(signature: Signature, images: np.ndarray, output: str) -> np.ndarray:
    return np.concatenate([signature({"images": chunk})[output] for chunk, _ in Split.of(images).chunks(_CHUNK)])


def _generated(model: Signatures, task: int, count: int, seed: int) -> np.ndarray:
    asked = [
        {"task": np.full(min(_CHUNK, count - start), task), "seed": np.array([seed, start])}
        for start in range(0, count, _CHUNK)
    ]
    return np.concatenate([model["generate"](inputs)["images"] for inputs in asked])
