"""Sheets of samples, reconstructions, interpolations and traversals, from a learner's signatures."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from continual_tf.atomic import replacing
from continual_tf.data.split import Split
from continual_tf.learner import Learner, Signature

COLUMNS = 12
MOST_TASKS = 24  # A longer sequence shows its first and its newest tasks.

Code = dict[str, np.ndarray]
Examples = Mapping[int, np.ndarray]  # uint8 images by task.


def shown_tasks(learner: Learner) -> list[int]:
    tasks = list(range(learner.task + 1))
    return tasks if len(tasks) <= MOST_TASKS else tasks[: MOST_TASKS // 2] + tasks[-MOST_TASKS // 2 :]


def examples(learner: Learner, tests: Sequence[Split | None], count: int = COLUMNS) -> Examples:
    return {task: test.sample(count).images() for task in shown_tasks(learner) if (test := tests[task]) is not None}


def sheet(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of images as one picture, with white lines between."""
    width = max(map(len, rows))
    padded = [np.pad(row, [(0, width - len(row)), (1, 1), (1, 1), (0, 0)], constant_values=255) for row in rows]
    return np.concatenate([np.concatenate(list(row), axis=1) for row in padded])


def save(path: Path, pixels: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        Image.fromarray(pixels.squeeze()).save(partial, "PNG")
    return path


def overview(learner: Learner, images: Examples, count: int = 2 * COLUMNS, seed: int = 0) -> dict[str, np.ndarray]:
    """`count` samples of each task, and the examples above their reconstructions."""
    signatures = learner.signatures()
    samples, pairs = [], []
    for task in shown_tasks(learner):
        for row, start in enumerate(range(0, count, COLUMNS)):
            asked = {"task": np.full(min(COLUMNS, count - start), task), "seed": np.array([seed, task << 16 | row])}
            samples.append(signatures["generate"](asked)["images"])
    for task, group in images.items():
        for start in range(0, len(group), COLUMNS):
            real = group[start : start + COLUMNS]
            pairs += [real, signatures["reconstruct"]({"images": real, "task": np.full(len(real), task)})["images"]]
    return {"samples": sheet(samples)} | ({"reconstructions": sheet(pairs)} if pairs else {})


def interpolations(learner: Learner, images: Examples) -> np.ndarray:
    """Two rows within each task, then two across each pair of neighbours. Real images are at the ends.

    Domain and class move with z. Where each task has its own decoder head, there are no rows across.
    """
    signatures = learner.signatures()
    ends = [((t, i % len(group)), (t, (i + 1) % len(group))) for t, group in images.items() for i in (0, 2)]
    if "task" not in signatures["decode"].inputs:
        ends += [
            ((a, -i % len(images[a])), (b, -i % len(images[b]))) for a, b in itertools.pairwise(images) for i in (1, 2)
        ]
    share = np.linspace(0, 1, COLUMNS - 2, dtype=np.float32)[:, None]
    rows = []
    for (task, first), (other, last) in ends:
        real = np.stack([images[task][first], images[other][last]])
        code = _encode(signatures, real, task)
        blend = {name: (1 - share) * value[0] + share * value[1] for name, value in code.items()}
        rows.append(np.concatenate([real[:1], _decode(signatures, blend, task), real[1:]]))
    return sheet(rows)


def latent_information(mean: np.ndarray, stddev: np.ndarray) -> np.ndarray:
    """Nats that each latent carries about the image, taken as a Gaussian channel."""
    return 0.5 * np.log(mean.var(axis=0) + np.square(stddev).mean(axis=0)) - np.log(stddev).mean(axis=0)


def traversals(learner: Learner, task: int, images: np.ndarray, latents: int = 10) -> np.ndarray:
    """The first image with one latent moved in each row, the most informative latent on top."""
    signatures = learner.signatures()
    code = _encode(signatures, images, task)
    mean, stddev = code["mean"], code["stddev"]
    # Too few images say nothing of the spread; the prior's is 1, and a narrow posterior marks a used latent.
    order = np.argsort(-latent_information(mean, stddev) if len(images) >= 16 else stddev.mean(axis=0))
    rows = []
    for latent in order[:latents]:
        moved = {name: value[:1].repeat(COLUMNS - 1, axis=0) for name, value in code.items()}
        moved["mean"][:, latent] = mean[:, latent].mean() + np.linspace(-3, 3, COLUMNS - 1)
        rows.append(np.concatenate([images[:1], _decode(signatures, moved, task)]))
    return sheet(rows)


def latent_pictures(learner: Learner, images: Examples) -> dict[str, np.ndarray]:
    sheets = {f"traversals_task_{task}": traversals(learner, task, group) for task, group in images.items()}
    return sheets | ({"interpolations": interpolations(learner, images)} if images else {})


def _encode(signatures: Mapping[str, Signature], images: np.ndarray, task: int) -> Code:
    return signatures["encode"]({"images": images, "task": np.full(len(images), task)})


def _decode(signatures: Mapping[str, Signature], code: Code, task: int) -> np.ndarray:
    return signatures["decode"]({**code, "z": code["mean"], "task": np.full(len(code["mean"]), task)})["images"]
