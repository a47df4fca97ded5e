"""The one task loop. It drives any `Learner`, from the start or from a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from continual_tf.data.sequence import Tasks
from continual_tf.data.split import Split
from continual_tf.errors import Interrupted, UserError
from continual_tf.learner import Learner, Phase
from continual_tf.runtime import Runtime, release_memory
from continual_tf.store.checkpoints import Progress
from continual_tf.store.results import Results


class Observer:
    """Is told what the loop does. A run's records it, a dry run's times it, and this one does nothing."""

    def start_task(self, task: int) -> None:
        """Before the learner has made room for it."""

    def phase(self, phase: Phase, start: int, steps: int) -> contextlib.AbstractContextManager[object]:
        """Surrounds the phase's steps from `start` on."""
        return contextlib.nullcontext()

    def stepped(self, phase: Phase, first: int, losses: Mapping[str, np.ndarray]) -> None:
        """After each call of the compiled function, with every loss at each of its steps."""

    def finish_task(self) -> None: ...

    def save(self) -> None:
        """A signal is about to stop the run."""


@dataclass
class Loop:
    learner: Learner
    tasks: Tasks
    runtime: Runtime
    observer: Observer = field(default_factory=Observer)
    progress: Progress = field(default_factory=lambda: Progress(Results("")))
    _signals: list[int] = field(default_factory=list)

    def run(self, only: Iterable[int] | None = None) -> None:
        """Learns the unfinished tasks, or `only` some."""
        learner, progress = self.learner, self.progress
        for task in range(progress.finished, len(self.tasks.layout.tasks)) if only is None else only:
            train = training_data(learner, self.tasks, task)
            if not progress.task_step:
                self.observer.start_task(task)
                with self.runtime.scope():
                    learner.grow(task)
                learner.start_task()
                release_memory()
            lengths, before = learner.steps(task), 0
            for phase in learner.phases(train):
                if progress.task_step < before + lengths[phase.name]:
                    self._train(phase, progress.task_step - before, lengths[phase.name])
                before += lengths[phase.name]
            learner.end_task(train[-1])
            self.observer.finish_task()
            progress.task_step = 0
            if self._signals:
                raise Interrupted(self._signals[0])

    def _train(self, phase: Phase, start: int, steps: int) -> None:
        take_steps = self.runtime.compile(phase, steps, self.learner.seed(phase.name))
        with self.observer.phase(phase, start, steps):
            for first, count, batches in self.runtime.calls(phase, start, steps):
                with tf.profiler.experimental.Trace(phase.name, step_num=self.progress.step, _r=1):
                    losses = take_steps(first, count, batches)
                self._check(phase, first, losses)
                self.progress.step += count
                self.progress.task_step += count
                self.observer.stepped(phase, first, losses)
                if self._signals:
                    self.observer.save()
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
    def deferring_signals(self) -> Iterator[None]:
        """For a run that saves. The first Ctrl-C or SIGTERM waits for the step; a second Ctrl-C stops at once."""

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
