"""Starts or continues a run: checks everything, drives the loop, then exports and reports."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from continual_tf.commands.planning import Plan, Planned, check_changes
from continual_tf.data.sequence import Tasks, load_tasks
from continual_tf.errors import UserError, note
from continual_tf.program import Program
from continual_tf.reporting import report
from continual_tf.settings.config import RunConfig
from continual_tf.startup import load_tensorflow
from continual_tf.store import checkpoints
from continual_tf.store.checkpoints import Checkpoint, Progress
from continual_tf.store.results import Results
from continual_tf.store.run_folder import RunFolder, Stored, versions
from continual_tf.store.upgrade import upgrade

if TYPE_CHECKING:
    from continual_tf.learner import Learner
    from continual_tf.runtime import Runtime


def is_chief() -> bool:
    """Whether this process writes: the only one, or the first of those in TF_CONFIG."""
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not cluster:
            return True
        first = "chief" if "chief" in cluster["cluster"] else "worker"
        return bool(cluster["task"]["type"] == first and int(cluster["task"]["index"]) == 0)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with a cluster and a task ({error!r}).") from None


def train_all(program: Program, plan: Plan) -> list[Path]:
    """Trains each run in turn, and gives the files that sum them up."""
    folders = [run.folder for run in plan.runs]
    has_summary = [folder.path for folder in folders] != [plan.root]
    for place in {run.folder.path for run in plan.runs if not run.stored} | ({plan.root} if has_summary else set()):
        report.check_free(place)
    for run in plan.runs:
        with tensorflow_failures(run.config):
            _train(program, plan, run)
    if has_summary and is_chief():
        return report.write(program, [folder.path for folder in folders], plan.root, below=False, is_by_product=True)
    return folders[0].contents()


def _train(program: Program, plan: Plan, run: Planned) -> None:
    chief, folder = is_chief(), run.folder
    with contextlib.ExitStack() as stack:
        if chief and run.stored:
            stack.enter_context(folder.lock())
        if run.config.has_workers:  # They must connect before TensorFlow does anything else, such as reading TFDS.
            make_runtime(run.config)
        config, checkpoint, tasks = open_run(program, plan, run)
        learner = program.learner(config, tasks.layout)

        from continual_tf.loop import Loop, Observer, training_data
        from continual_tf.store.recorder import Recorder

        runtime = make_runtime(config)
        progress = checkpoint.progress if checkpoint else Progress(Results(learner.metric))
        unfinished = progress.finished < len(tasks.layout.tasks)
        if unfinished:
            training_data(learner, tasks, len(tasks.layout.tasks) - 1)
            learner.check()
        if checkpoint:
            with runtime.scope():
                restore(learner, checkpoint)
            checkpoint.values.clear()
            with contextlib.suppress(UserError):
                progress.results.fill_from(folder.read_results())
        if chief and not run.stored:
            stack.enter_context(folder.lock())
        if chief:
            if folder.stored_run(program.name) != run.stored:
                raise UserError(f"{folder.path} is in use by another process.")
            if run.stored:
                upgrade(folder)
            print(f"Run folder: {folder.path}\n{tasks.describe()}\nOn {runtime.describe()}", flush=True)
            if checkpoint:
                print(f"Continuing from step {progress.step}." if unfinished else "Already finished.", flush=True)
        if unfinished:
            observer = Observer()
            if chief:
                changes = run.stored.changes if run.stored else []
                changes = changes + [{"from_task": progress.finished, "before": run.changed}] * bool(run.changed)
                folder.store(Stored(program.name, config.stored(), tasks.layout, versions(runtime.describe()), changes))
                observer = stack.enter_context(contextlib.closing(Recorder(folder, learner, tasks, progress)))
            loop = Loop(learner, tasks, runtime, observer, progress)
            with loop.deferring_signals():
                loop.run()
        if chief:
            _finish(program, learner, tasks, runtime, progress, folder)
        runtime.barrier()


def make_runtime(config: RunConfig) -> "Runtime":
    load_tensorflow()
    from continual_tf.runtime import Runtime

    return Runtime(config)


def open_run(program: Program, plan: Plan, run: Planned) -> tuple[RunConfig, Checkpoint | None, Tasks]:
    """The settings as fitted to the data, the newest checkpoint if any, and the data that is left to learn or score."""
    checkpoint = checkpoints.load(run.folder.checkpoints)
    if checkpoint is None and run.folder.results.exists():
        raise UserError(f"{run.folder.path} has results but no checkpoints, so it cannot be continued.")
    progress = checkpoint.progress if checkpoint else Progress(Results(""))
    check_changes(run, progress.finished, bool(progress.task_step))
    tasks = load_tasks(run.config, run.stored.layout if run.stored else None, progress.finished)
    for message in tasks.outgrown:
        if progress.finished == len(tasks.layout.tasks):
            raise UserError(message)
        note(message)
    if run is plan.runs[0]:
        plan.check_effect(program, tasks.layout)
    return program.config_of(vars(run.config) | run.config.fitted(tasks.layout)), checkpoint, tasks


def _finish(
    program: Program, learner: "Learner", tasks: Tasks, runtime: "Runtime", progress: Progress, folder: RunFolder
) -> None:
    """Writes whatever is missing, so that a run killed at its very end is completed by repeating it."""
    from continual_tf.evaluation import pictures
    from continual_tf.store import saved_model

    if not folder.results.exists() or _finished_in_results(folder) != progress.finished:
        folder.write_results(progress.results)
    if not saved_model.is_current(learner, folder.saved_model):
        if runtime.strategy:  # Mirrored variables are copied to plain ones.
            checkpoint = Checkpoint(replace(progress, blueprints=learner.blueprints), learner.values())
            learner = program.learner(learner.config, learner.layout)
            restore(learner, checkpoint)
        for name, pixels in pictures.latent_pictures(learner, pictures.examples(learner, tasks.test, 64)).items():
            pictures.save(folder.figures / f"{name}.png", pixels)
        saved_model.write(learner, folder.saved_model, progress.step, is_ours=True)
    report.write(program, [folder.path], below=False, is_by_product=True)


def _finished_in_results(folder: RunFolder) -> int | None:
    try:
        return len(folder.read_results().tasks)
    except UserError as error:
        note(f"{error} It is written anew from the checkpoint.")
        return None


def restore(learner: "Learner", checkpoint: Checkpoint) -> None:
    learner.restore(checkpoint.progress.newest_task, checkpoint.values, checkpoint.progress.blueprints)


@contextlib.contextmanager
def tensorflow_failures(config: RunConfig) -> Iterator[None]:
    """Words the failures of the machine, as opposed to those of this code."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        errors = load_tensorflow().errors
        if not isinstance(error, errors.OpError):
            raise
        lines = [line.strip() for line in error.message.splitlines() if line.strip()] or [type(error).__name__]
        if tool := next((line for line in lines if any(w in line for w in ("ptxas", "libdevice", "nvlink"))), ""):
            raise UserError(
                f"XLA cannot compile for the GPU. Install the `gpu` extra, or add --noxla. {tool}"
            ) from error
        if isinstance(error, errors.UnavailableError | errors.AbortedError | errors.CancelledError):
            if config.has_workers:
                raise UserError("Another worker has stopped. Repeat the command on all workers to continue.") from error
            raise UserError(f"TensorFlow could not go on; what was saved is intact. {lines[-1]}") from error
        if isinstance(error, errors.ResourceExhaustedError | errors.PermissionDeniedError):
            raise UserError(f"Out of disk space, memory or rights; what was saved is intact. {lines[0]}") from error
        raise
