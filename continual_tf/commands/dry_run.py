"""`--dry_run`: what a command would do, and how long it would take."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping

import numpy as np

from continual_tf.commands.planning import Plan, Planned
from continual_tf.commands.training import make_runtime, open_run
from continual_tf.learner import Phase
from continual_tf.loop import Loop, Observer
from continual_tf.program import Program


class _Stopwatch(Observer):
    def __init__(self) -> None:
        self.pace: dict[int, dict[str, float]] = {}  # Seconds a step.
        self.overhead: dict[int, float] = {}  # Building, compiling, and whatever else a task costs once.

    def start_task(self, task: int) -> None:
        self._task, self._began = task, time.perf_counter()
        self.pace[task], self.overhead[task] = {}, 0.0

    @contextlib.contextmanager
    def phase(self, phase: Phase, start: int, steps: int) -> Iterator[None]:
        self._times, self._last = list[float](), time.perf_counter()
        yield
        self.pace[self._task][phase.name] = min(self._times)
        self.overhead[self._task] -= steps * min(self._times)

    def stepped(self, phase: Phase, first: int, losses: Mapping[str, np.ndarray]) -> None:
        self._times.append((time.perf_counter() - self._last) / len(next(iter(losses.values()))))
        self._last = time.perf_counter()

    def finish_task(self) -> None:
        self.overhead[self._task] += time.perf_counter() - self._began


def describe(program: Program, plan: Plan, run: Planned) -> str:
    """Describes the run, timing a few steps of its first and last task on throwaway weights."""
    config, _, tasks = open_run(program, plan, run)
    layout = tasks.layout
    steps = list(map(program.learner(config, layout).steps, range(len(layout.tasks))))
    runtime, watch = make_runtime(config), _Stopwatch()
    learner = program.learner(dataclasses.replace(config, max_steps=4 * runtime.steps_per_call), layout)
    usable = [task for task, train in enumerate(tasks.train) if train is not None]
    Loop(learner, tasks, runtime, watch).run(dict.fromkeys(usable[:1] + usable[-1:]))
    seconds = 0.0
    for task in usable:
        like = task if task in watch.pace else usable[-1]
        seconds += watch.overhead[like] + sum(n * watch.pace[like].get(name, 0) for name, n in steps[task].items())
    counts = learner.parameter_counts() if usable else {}
    by_network = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return "\n".join(
        [
            *(f"{name} = {value}" for name, value in config.stored().items()),
            f"\nRun folder: {run.folder.path}\n{tasks.describe()}",
            *(f"Steps on {name}: {each}" for name, each in zip(layout.names, steps, strict=True)),
            f"Parameters: {sum(counts.values()):,} ({by_network})",
            f"Estimated training time: {seconds / 60:.1f} minutes on {runtime.describe()}, "
            "with compiling and without scoring\n",
        ]
    )
