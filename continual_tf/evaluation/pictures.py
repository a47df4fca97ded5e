"""Sheets of samples, reconstructions, interpolations and traversals, from a learner's signatures."""

import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from continual_tf.atomic import replacing
from continual_tf.data.sources import is_own
from continual_tf.data.split import Split
from continual_tf.evaluation.sheets import Row, sheet
from continual_tf.learner import Learner, Signature

COLUMNS = 12
MOST_TASKS = 24  # A longer sequence shows its first and its newest tasks.

Code = dict[str, np.ndarray]
Examples = Mapping[int, np.ndarray]  # uint8 images by task.


def shown_tasks(learner: Learner) -> list[int]:
    tasks = list(range(learner.task + 1))
    return tasks if len(tasks) <= MOST_TASKS else tasks[: MOST_TASKS // 2] + tasks[-MOST_TASKS // 2 :]


def examples(learner: Learner, tests: Sequence[Split | None], count: int = COLUMNS) -> Examples:
    """Test images of public sets. The user's own must leave no copy in a run folder, so drawings stand in for them."""
    layout, generate, found = learner.layout, learner.signatures().get("generate"), {}
    for task in shown_tasks(learner) if generate else ():
        if generate and is_own(layout.locations[layout.tasks[task].source]):
            found[task] = generate({"task": np.full(count, task), "seed": np.array([task, 2**30])})["images"]
        elif (test := tests[task]) is not None:
            found[task] = test.sample(count).images()
    return found


def png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def save(path: Path, pixels: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(png(pixels))
    return path


def overview(learner: Learner, images: Examples, count: int = 2 * COLUMNS, seed: int = 0) -> dict[str, np.ndarray]:
    """`count` samples of each task, and the examples above their reconstructions."""
    signatures = learner.signatures()
    if "generate" not in signatures:
        return {}
    names, samples, pairs = learner.layout.names, [], []
    for task in shown_tasks(learner):
        drawn, classes = learner.samples(task, count, np.array([seed, task]))
        for start in range(0, count, COLUMNS):
            part = slice(start, start + COLUMNS)
            samples.append(Row(drawn[part], names[task] * (not start), classes[part]))
    for task, group in images.items():
        for start in range(0, len(group), COLUMNS):
            real = group[start : start + COLUMNS]
            again = signatures["reconstruct"]({"images": real, "task": np.full(len(real), task)})["images"]
            pairs += [Row(real, names[task] * (not start)), Row(again)]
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
    rows: list[Row] = []
    for (task, first), (other, last) in ends:
        real = np.stack([images[task][first], images[other][last]])
        code = _encode(signatures, real, task)
        blend = {name: (1 - share) * value[0] + share * value[1] for name, value in code.items()}
        title = " to ".join(dict.fromkeys(learner.layout.names[each] for each in (task, other)))
        blended = np.concatenate([real[:1], _decode(signatures, blend, task), real[1:]])
        rows.append(Row(blended, title * (len(rows) % 2 == 0)))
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
    rows: list[Row] = []
    for latent in order[:latents]:
        moved = {name: value[:1].repeat(COLUMNS - 1, axis=0) for name, value in code.items()}
        moved["mean"][:, latent] = mean[:, latent].mean() + np.linspace(-3, 3, COLUMNS - 1)
        title = learner.layout.names[task] * (not rows)
        rows.append(Row(np.concatenate([images[:1], _decode(signatures, moved, task)]), title))
    return sheet(rows)


def latent_pictures(learner: Learner, images: Examples) -> dict[str, np.ndarray]:
    sheets = {f"traversals_task_{task}": traversals(learner, task, group) for task, group in images.items()}
    return sheets | ({"interpolations": interpolations(learner, images)} if images else {})


def _encode(signatures: Mapping[str, Signature], images: np.ndarray, task: int) -> Code:
    return signatures["encode"]({"images": images, "task": np.full(len(images), task)})


def _decode(signatures: Mapping[str, Signature], code: Code, task: int) -> np.ndarray:
    return signatures["decode"]({**code, "z": code["mean"], "task": np.full(len(code["mean"]), task)})["images"]
