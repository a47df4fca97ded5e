"""Starts or continues a run: checks everything, drives the loop, then exports and reports."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from continual_tf.data.sequence import Tasks, load_tasks
from continual_tf.errors import UserError, note
from continual_tf.program import Program
from continual_tf.reporting import report
from continual_tf.settings.config import RunConfig
from continual_tf.startup import load_tensorflow
from continual_tf.store import checkpoints
from continual_tf.store.checkpoints import Checkpoint, Progress
from continual_tf.store.results import Results
from continual_tf.store.run_folder import RunFolder, default_workdir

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


def workdir_of(program: Program, config: RunConfig, several_seeds: bool = False) -> str:
    plain = program.resolve({name: getattr(config, name) for name in ("seq", "recipe", "method", "seed")})
    return config.workdir or default_workdir(program.name, config, plain, several_seeds)


def settle(program: Program, settings: Mapping[str, Any]) -> RunConfig:
    """Resolves `settings`. A run that began before its recipe was retuned keeps the values that it began with."""
    config = program.resolve(settings)
    folder = RunFolder(workdir_of(program, config))
    if folder.config.is_file() and (stored := folder.read(program.name)).changes(config):
        for earlier in program.earlier_recipes.get(config.recipe, ()):
            former = program.resolve({**settings, "workdir": folder.path}, earlier)
            if not stored.changes(former):
                note(f"{folder.path} keeps an earlier release's '{config.recipe}'. For today's, use another --workdir.")
                return former
    return config


def train_all(program: Program, configs: Sequence[RunConfig]) -> list[RunFolder]:
    """Trains each in turn, after checking that none conflicts with what its folder holds."""
    folders = [RunFolder(workdir_of(program, config)) for config in configs]
    for folder, config in zip(folders, configs, strict=True):
        folder.continued_by(program.name, config)
    for folder, config in zip(folders, configs, strict=True):
        with tensorflow_failures():
            _train(program, config, folder)
    return folders


def _train(program: Program, config: RunConfig, folder: RunFolder) -> None:
    chief = is_chief()
    with contextlib.ExitStack() as stack:
        existed = folder.config.exists()
        if chief and existed:
            stack.enter_context(folder.lock())
        if config.has_workers:  # They must connect before TensorFlow does anything else, such as reading TFDS.
            make_runtime(config)
        checkpoint, tasks = open_run(program, config, folder)
        learner = program.learner(config, tasks.layout)

        from continual_tf.loop import Loop, training_data
        from continual_tf.store.recorder import Recorder

        runtime = make_runtime(config)
        progress = checkpoint.progress if checkpoint else Progress(Results(learner.metric))
        unfinished = progress.finished < len(tasks.layout.tasks)
        if unfinished:
            training_data(learner, tasks, len(tasks.layout.tasks) - 1)
            learner.check()
        if chief and not existed:
            stack.enter_context(folder.lock())
            if folder.config.exists():
                raise UserError(f"{folder.path} is in use by another process.")
        if checkpoint:
            with runtime.scope():
                restore(learner, checkpoint)
            checkpoint.values.clear()
            with contextlib.suppress(UserError):
                progress.results.fill_from(folder.read_results())
        if chief:
            print(f"Run folder: {folder.path}\n{tasks.describe()}\nOn {runtime.describe()}", flush=True)
            if checkpoint:
                print(f"Continuing from step {progress.step}." if unfinished else "Already finished.", flush=True)
        if unfinished:
            recorder = None
            if chief:
                folder.write(program.name, config, tasks.layout, runtime.describe())
                recorder = stack.enter_context(contextlib.closing(Recorder(folder, learner, tasks, progress)))
            Loop(learner, tasks, runtime, progress, recorder).run()
        if chief:
            _finish(program, learner, tasks, runtime, progress, folder)
        runtime.barrier()


def make_runtime(config: RunConfig) -> "Runtime":
    load_tensorflow()
    from continual_tf.runtime import Runtime

    return Runtime(config)


def open_run(program: Program, config: RunConfig, folder: RunFolder) -> tuple[Checkpoint | None, Tasks]:
    """The folder's newest checkpoint, if any, and the data that is left to learn or to score."""
    stored = folder.continued_by(program.name, config)
    checkpoint = checkpoints.load(folder.checkpoints)
    if checkpoint is None and folder.results.exists():
        raise UserError(f"{folder.path} has results but no checkpoints, so it cannot be continued.")
    return checkpoint, load_tasks(config, stored, checkpoint.progress.finished if checkpoint else 0)


def _finish(
    program: Program, learner: "Learner", tasks: Tasks, runtime: "Runtime", progress: Progress, folder: RunFolder
) -> None:
    """Writes whatever is missing, so that a run killed at its very end is completed by repeating it."""
    from continual_tf.evaluation import pictures
    from continual_tf.store import saved_model

    if not folder.results.exists() or _finished_in_results(folder) != progress.finished:
        folder.write_results(progress.results)
    if saved_model.exported_step(folder.saved_model) != progress.step:
        if runtime.strategy:  # Mirrored variables are copied to plain ones.
            values = learner.values()
            learner = program.learner(learner.config, learner.layout)
            restore(learner, Checkpoint(progress, values))
        for name, pixels in pictures.latent_pictures(learner, pictures.examples(learner, tasks.test, 64)).items():
            pictures.save(folder.figures / f"{name}.png", pixels)
        saved_model.write(learner, folder.saved_model, progress.step)
    report.write(program, [folder.path], below=False)


def _finished_in_results(folder: RunFolder) -> int | None:
    try:
        return len(folder.read_results().tasks)
    except UserError as error:
        note(f"{error} It is written anew from the checkpoint.")
        return None


def restore(learner: "Learner", checkpoint: Checkpoint) -> None:
    from continual_tf.learner import load_variables

    learner.grow(checkpoint.progress.newest_task)
    variables = learner.variables()
    for name in variables.keys() ^ checkpoint.values.keys():
        raise UserError(f"The checkpoint does not fit the settings in config.json: they differ in {name}.")
    load_variables(variables, checkpoint.values)


@contextlib.contextmanager
def tensorflow_failures() -> Iterator[None]:
    """Words the failures of the machine, as opposed to those of this code."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        errors = load_tensorflow().errors
        lost_worker = (errors.UnavailableError, errors.AbortedError, errors.CancelledError)
        if isinstance(error, lost_worker):
            raise UserError("Another worker has stopped. Repeat the command on all workers to continue.") from error
        if isinstance(error, errors.ResourceExhaustedError | errors.PermissionDeniedError):
            reason = error.message.strip().splitlines()[0]
            raise UserError(f"Out of disk space, memory or rights; what was saved is intact. {reason}") from error
        raise
