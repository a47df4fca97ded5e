"""The one task loop. It drives any `Learner`, from the start or from a checkpoint."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from continual_tf.data.sequence import Tasks
from continual_tf.data.split import Split
from continual_tf.errors import Interrupted, UserError
from continual_tf.learner import Learner, Phase
from continual_tf.runtime import Runtime
from continual_tf.store.checkpoints import Progress
from continual_tf.store.recorder import Recorder

LOSS_POINTS, CURVE_POINTS = 100, 10  # In each phase, at most.
WARM_UP_CALLS, PROFILED_CALLS = 2, 5  # The first calls trace and compile.

T = TypeVar("T")


@dataclass
class Loop:
    learner: Learner
    tasks: Tasks
    runtime: Runtime
    progress: Progress
    recorder: Recorder | None  # None on workers other than the chief.
    _signals: list[int] = field(default_factory=list)

    def run(self) -> None:
        learner, progress = self.learner, self.progress
        with self._deferring_signals():
            for task in range(progress.finished, len(self.tasks.layout.tasks)):
                train = training_data(learner, self.tasks, task)
                if not progress.task_step:
                    with self.runtime.scope():
                        learner.grow(task)
                    learner.start_task()
                lengths, before = learner.steps(task), 0
                for phase in learner.phases(train):
                    if progress.task_step < before + lengths[phase.name]:
                        self._train(phase, progress.task_step - before, lengths[phase.name])
                    before += lengths[phase.name]
                learner.end_task(train[-1])
                if self.recorder:
                    self.recorder.finish_task()
                progress.task_step = 0
                if self._signals:
                    raise Interrupted(self._signals[0])

    def _train(self, phase: Phase, start: int, steps: int) -> None:
        learner, recorder, names = self.learner, self.recorder, self.tasks.layout.names
        take_steps = self.runtime.compile(phase, steps, learner.seed(phase.name))
        calls = self.runtime.calls(phase, start, steps)
        if self.runtime.steps_per_call > 1:
            calls = _one_ahead(calls)
        bar = tqdm(
            desc=f"{names[learner.task]} ({learner.task + 1} of {len(names)}), {phase.name}",
            total=steps,
            initial=start,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]",
            disable=not recorder,
        )
        profiled_from = min(WARM_UP_CALLS, (steps - start - 1) // self.runtime.steps_per_call)
        with bar, contextlib.ExitStack() as profiling:
            for index, (first, count, batches) in enumerate(calls):
                if recorder and learner.config.profile and index == profiled_from:
                    profiling.enter_context(recorder.profile())
                elif index == profiled_from + PROFILED_CALLS:
                    profiling.close()
                with tf.profiler.experimental.Trace(phase.name, step_num=self.progress.step, _r=1):
                    losses = take_steps(first, count, batches)
                self._check(phase, first, losses)
                self.progress.step += count
                self.progress.task_step += count
                done = first + count
                if recorder:
                    if done == steps or _passes(first, done, max(1, steps // LOSS_POINTS)):
                        recorder.losses(phase.name, losses)
                        bar.set_postfix({name: f"{values[-1]:.3g}" for name, values in losses.items()}, refresh=False)
                    if phase.watched and done < steps and _passes(first, done, max(100, steps // CURVE_POINTS)):
                        recorder.watch()
                    if done < steps and _passes(first, done, max(1000, steps // CURVE_POINTS)):
                        recorder.draw()
                    recorder.save_if_due()
                bar.update(count)
                if self._signals:
                    if recorder:
                        recorder.save()
                    raise Interrupted(self._signals[0])

    def _check(self, phase: Phase, first: int, losses: Mapping[str, np.ndarray]) -> None:
        bad = [
            (int(np.argmin(finite)), name)
            for name, values in losses.items()
            if not (finite := np.isfinite(values)).all()
        ]
        if bad:
            offset, name = min(bad)
            raise UserError(
                f"The loss '{name}' is {losses[name][offset]} at step {first + offset + 1} of the {phase.name} on "
                f"{self.tasks.layout.names[self.learner.task]}. The last good checkpoint, if any, is kept. "
                "Try a lower learning rate or --precision=float32 in another --workdir."
            )

    @contextlib.contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM waits for the step to end; a second Ctrl-C stops at once."""

        def defer(number: int, _: object) -> None:
            if number == signal.SIGINT and number in self._signals:
                raise KeyboardInterrupt
            self._signals.append(number)

        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, defer))
            yield


def training_data(learner: Learner, tasks: Tasks, task: int) -> list[Split]:
    """The only real images that the learner is given to train on."""
    wanted = range(0 if learner.uses_past_data else task, task + 1)
    for index in wanted:
        if tasks.train[index] is None:
            raise UserError(f"This method trains on past tasks too, and {tasks.layout.names[index]} is gone.")
    return [split for index in wanted if (split := tasks.train[index]) is not None]


def _passes(before: int, after: int, period: int) -> bool:
    return after // period > before // period


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item while the device works on this one."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item
