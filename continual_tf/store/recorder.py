"""Everything that a run writes while it trains. Of several workers, only the chief has a `Recorder`."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from continual_tf.data.sequence import Tasks
from continual_tf.errors import UserError, note
from continual_tf.evaluation import pictures
from continual_tf.forecast import Forecast
from continual_tf.learner import Learner, Phase, Scores
from continual_tf.loop import Observer
from continual_tf.runtime import exact_float32
from continual_tf.store import checkpoints
from continual_tf.store.board import Board
from continual_tf.store.checkpoints import Checkpoint, Progress
from continual_tf.store.run_folder import RunFolder

WATCHED_IMAGES = 1000  # Over all tasks, but at least 200 of each.
LOSS_POINTS, CURVE_POINTS = 100, 10  # In each phase, at most.
WARM_UP_CALLS, PROFILED_CALLS = 2, 5  # The first calls trace and compile.


def check_scores(scores: Mapping[int, Scores], step: int) -> None:
    for metrics in scores.values():
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise UserError(f"The test score {name} is {value} at step {step}. The last good checkpoint is kept.")


class Recorder(Observer):
    def __init__(self, folder: RunFolder, learner: Learner, tasks: Tasks, progress: Progress) -> None:
        self._folder, self._learner, self._tasks, self._progress = folder, learner, tasks, progress
        self._board = Board(folder.tensorboard, progress.event_sizes)
        if not progress.step:
            self._board.settings(learner.config.stored(), learner.metric)
        self._saved_at = self._clock = time.monotonic()
        self._forecast = Forecast(learner)

    def start_task(self, task: int) -> None:
        """Scores a task before its turn, if the learner has all its outputs already. Untrained, it would guess."""
        layout, test = self._tasks.layout, self._tasks.test[task]
        known, outputs = layout.outputs_after(task), layout.tasks[task].outputs
        if test is not None and outputs and max(outputs) < known:
            with exact_float32():
                score = self._learner.watch(task, test)
            if score is not None:
                self._progress.results.ahead[layout.names[task]] = [1 / known, score]

    @contextlib.contextmanager
    def phase(self, phase: Phase, start: int, steps: int) -> Iterator[None]:
        names, task = self._tasks.layout.names, self._learner.task
        self._bar = tqdm(
            desc=f"{names[task]} ({task + 1} of {len(names)}), {phase.name}",
            total=steps,
            initial=start,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]",
        )
        self._calls = 0
        self._forecast.start(phase, time.monotonic())
        with self._bar, contextlib.ExitStack() as self._profiling:
            self._profile()
            yield

    def stepped(self, phase: Phase, first: int, losses: Mapping[str, np.ndarray]) -> None:
        count, steps = len(next(iter(losses.values()))), self._bar.total
        done = first + count

        def passes(period: int) -> bool:
            return done // period > first // period

        if done == steps or passes(max(1, steps // LOSS_POINTS)):
            last = {name: values[-1] for name, values in losses.items()}
            self._board.scalars({f"{phase.name}/{name}": value for name, value in last.items()}, self._progress.step)
            self._bar.set_postfix({name: f"{value:.3g}" for name, value in last.items()}, refresh=False)
        if phase.watched and done < steps and passes(max(100, steps // CURVE_POINTS)):
            self.watch()
        if done < steps and passes(max(1000, steps // CURVE_POINTS)):
            self.draw()
        self.save_if_due()
        self._bar.update(count)
        self._calls += 1
        if news := self._forecast.stepped(count, done, self._progress.task_step, time.monotonic()):
            self._bar.clear()
            note(news)
            self._bar.refresh()
        if self._calls == WARM_UP_CALLS + PROFILED_CALLS:
            self._profiling.close()
        elif self._calls == WARM_UP_CALLS and done < steps:
            self._profiling.close()
            self._profile()

    def _profile(self) -> None:
        """The trace of the first calls stands only if the phase has no others."""
        if self._learner.config.profile:
            self._profiling.enter_context(tf.profiler.experimental.Profile(str(self._folder.tensorboard)))

    def watch(self) -> None:
        """Adds a point to each task's curve."""
        seen = self._tasks.test[: self._learner.task + 1]
        for task, test in enumerate(seen):
            if test is not None:
                with exact_float32():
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
        with exact_float32():
            scores = learner.evaluate(self._tasks.test, thorough=False)
        check_scores(scores, self._progress.step)
        results.add_task(self._tasks.layout.names[learner.task])
        results.record(scores)
        results.task_ends.append(self._progress.step)
        results.parameters.append(sum(learner.parameter_counts().values()))
        results.stored_bytes, results.confusion = learner.stored_bytes(), learner.confusion
        for task, metrics in scores.items():
            self._scores(task, metrics)
        summary = results.summary().get(results.metric, {})
        means = {name: summary[name] for name in Board.SUMMARIES if summary.get(name) is not None}
        self._board.scalars({f"summary/{name}": value for name, value in means.items()}, self._progress.step)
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
        self._progress.event_sizes, self._progress.blueprints = self._board.sizes(), self._learner.blueprints
        checkpoints.save(self._folder.checkpoints, Checkpoint(self._progress, self._learner.values()))
        self._saved_at = time.monotonic()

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
