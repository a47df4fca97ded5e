"""Everything that a run writes while it trains. Of several workers, only the chief has a `Recorder`."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from continual_tf.data.sequence import Tasks
from continual_tf.errors import UserError
from continual_tf.evaluation import pictures
from continual_tf.learner import Learner, Scores
from continual_tf.store import checkpoints
from continual_tf.store.board import Board
from continual_tf.store.checkpoints import Checkpoint, Progress
from continual_tf.store.run_folder import RunFolder

WATCHED_IMAGES = 1000  # Over all tasks, but at least 200 of each.


def check_scores(scores: Mapping[int, Scores], step: int) -> None:
    for metrics in scores.values():
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise UserError(f"The test score {name} is {value} at step {step}. The last good checkpoint is kept.")


class Recorder:
    def __init__(self, folder: RunFolder, learner: Learner, tasks: Tasks, progress: Progress) -> None:
        self._folder, self._learner, self._tasks, self._progress = folder, learner, tasks, progress
        self._board = Board(folder.tensorboard, progress.event_sizes)
        if not progress.step:
            self._board.settings(dataclasses.asdict(learner.config))
        self._saved_at = self._clock = time.monotonic()

    def losses(self, phase: str, losses: Mapping[str, np.ndarray]) -> None:
        self._board.scalars({f"{phase}/{name}": values[-1] for name, values in losses.items()}, self._progress.step)

    def watch(self) -> None:
        """Adds a point to each task's curve."""
        seen = self._tasks.test[: self._learner.task + 1]
        for task, test in enumerate(seen):
            if test is not None:
                value = self._learner.watch(task, test.sample(max(200, WATCHED_IMAGES // len(seen))))
                if value is not None and math.isfinite(value):
                    self._scores(task, {self._learner.metric: value})

    def draw(self) -> dict[str, np.ndarray]:
        """Logs samples and reconstructions."""
        sheets = pictures.overview(self._learner, pictures.examples(self._learner, self._tasks.test))
        for name, pixels in sheets.items():
            self._board.picture(name, pixels, self._progress.step)
        return sheets

    def finish_task(self) -> None:
        """Scores every task so far, draws the pictures and saves."""
        learner, results = self._learner, self._progress.results
        self._charge_time()
        scores = learner.evaluate(self._tasks.test, thorough=False)
        check_scores(scores, self._progress.step)
        results.add_task(self._tasks.layout.names[learner.task])
        results.record(scores)
        results.task_ends.append(self._progress.step)
        results.parameters.append(sum(learner.parameter_counts().values()))
        for task, metrics in scores.items():
            self._scores(task, metrics)
        for name, pixels in self.draw().items():
            pictures.save(self._folder.figures / f"{name}_after_task_{learner.task}.png", pixels)
        self._progress.task_step = 0
        self._charge_time(to_task=False)
        self.save()
        self._folder.write_results(results)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self._learner.config.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        self._charge_time(to_task=bool(self._progress.task_step))
        self._progress.event_sizes = self._board.sizes()
        checkpoints.save(self._folder.checkpoints, Checkpoint(self._progress, self._learner.values()))
        self._saved_at = time.monotonic()

    @contextlib.contextmanager
    def profile(self) -> Iterator[None]:
        with tf.profiler.experimental.Profile(str(self._folder.tensorboard)):
            yield

    def close(self) -> None:
        self._board.close()

    def _scores(self, task: int, metrics: Scores) -> None:
        name, results = self._tasks.layout.names[task], self._progress.results
        self._board.scalars({f"{metric}/{name}": value for metric, value in metrics.items()}, self._progress.step)
        results.curves.append((self._progress.step, task, metrics[results.metric]))

    def _charge_time(self, to_task: bool = True) -> None:
        """`task_seconds` leaves out the scoring of all tasks at a task's end, which must grow."""
        results, now = self._progress.results, time.monotonic()
        results.seconds += now - self._clock
        if to_task:
            results.task_seconds += [0.0] * (self._learner.task + 1 - len(results.task_seconds))
            results.task_seconds[-1] += now - self._clock
        self._clock = now
