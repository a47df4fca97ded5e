"""`--dry_run`: what a command would do, and how long it would take."""

import dataclasses
import time

from continual_tf.commands.training import make_runtime, open_run, workdir_of
from continual_tf.program import Program
from continual_tf.settings.config import RunConfig
from continual_tf.store.run_folder import RunFolder


def describe(program: Program, config: RunConfig) -> str:
    """Describes the run, timing a few steps of its first and last task on throwaway weights."""
    folder = RunFolder(workdir_of(program, config))
    _, tasks = open_run(program, config, folder)
    layout = tasks.layout
    plan = list(map(program.learner(config, layout).steps, range(len(layout.tasks))))

    from continual_tf.loop import training_data

    runtime = make_runtime(config)
    trial = 4 * runtime.steps_per_call
    learner = program.learner(dataclasses.replace(config, max_steps=trial), layout)
    usable = [task for task, train in enumerate(tasks.train) if train is not None]
    pace: dict[int, dict[str, float]] = {}
    for task in dict.fromkeys(usable[:1] + usable[-1:]):
        with runtime.scope():
            learner.grow(task)
        learner.start_task()
        for phase in learner.phases(training_data(learner, tasks, task)):
            take_steps, times = runtime.compile(phase, trial, seed=0), []
            for call in runtime.calls(phase, 0, trial):
                began = time.perf_counter()
                take_steps(*call)
                times.append((time.perf_counter() - began) / runtime.steps_per_call)
            pace.setdefault(task, {})[phase.name] = min(times)
    seconds = sum(
        steps * pace.get(task, pace[usable[-1]])[name] for task in usable for name, steps in plan[task].items()
    )
    counts = learner.parameter_counts() if usable else {}
    by_network = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return "\n".join(
        [
            *(f"{name} = {value}" for name, value in dataclasses.asdict(config).items()),
            f"\nRun folder: {folder.path}\n{tasks.describe()}",
            *(f"Steps on {name}: {steps}" for name, steps in zip(layout.names, plan, strict=True)),
            f"Parameters: {sum(counts.values()):,} ({by_network})",
            f"Estimated training time: {seconds / 60:.1f} minutes on {runtime.describe()}, without evaluation\n",
        ]
    )
