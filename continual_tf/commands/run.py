"""A stored run, as `eval`, `export`, `sample` and notebooks use it."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from continual_tf.commands import planning, predicting, training
from continual_tf.commands.predicting import Prediction
from continual_tf.data import dataset, memory, sources
from continual_tf.data.contents import Contents
from continual_tf.data.layout import Reading
from continual_tf.data.sequence import load_tasks
from continual_tf.data.split import Split
from continual_tf.errors import UserError, listed, note
from continual_tf.owned import OwnedFiles
from continual_tf.program import Program
from continual_tf.reporting import report
from continual_tf.startup import load_tensorflow
from continual_tf.store import checkpoints
from continual_tf.store.checkpoints import Progress
from continual_tf.store.run_folder import RunFolder
from continual_tf.store.upgrade import upgrade

if TYPE_CHECKING:
    from continual_tf.learner import Learner

MOST_SAMPLES = 1200
_CHUNK = 256


def train(program: Program, **settings: Any) -> "Run":
    """With `seeds` or `baselines`, the result is the main method's first run, and `others` holds the rest."""
    plan = planning.plan(program, settings)
    training.train_all(program, plan)
    first, *others = [Run(program, run.folder.path, **_only_in_memory(vars(run.config))) for run in plan.runs]
    first.others = others
    return first


def _only_in_memory(settings: dict[str, Any]) -> dict[str, Any]:
    """What `config.json` cannot give back: arrays, the user's networks, and where a finished run's data is now."""
    return {name: v for name, v in settings.items() if callable(v) or name in ("seq", "data_dir", "cache_dir")}


class Run:
    """Opens a run folder at its newest checkpoint. `settings` may move `data_dir` and the like."""

    def __init__(self, program: Program, workdir: str | Path, **settings: Any) -> None:
        self._program, self.folder = program, RunFolder(workdir)
        stored = self.folder.read(program.name)
        if "seq" in settings:
            settings["seq"] = planning.as_specs(settings["seq"])
        self.config = program.config_of({**stored.settings, **settings})
        self.layout = stored.layout
        self.others: list[Run] = []

    @property
    def results(self) -> dict[str, Any]:
        """The content of `results.json`."""
        return self.folder.read_results().to_json()

    @functools.cached_property
    def _restored(self) -> tuple["Learner", Progress]:
        checkpoint = checkpoints.load(self.folder.checkpoints)
        if checkpoint is None:
            raise UserError(f"{self.folder.path} has no checkpoint yet.")
        if checkpoint.progress.finished < len(self.layout.tasks):
            note(f"The run is unfinished; this is its state at step {checkpoint.progress.step}.")
        learner = self._program.learner(self.config, self.layout)
        training.restore(learner, checkpoint)
        return learner, checkpoint.progress

    @property
    def learner(self) -> "Learner":
        """The learner, with its Keras models."""
        return self._restored[0]

    def evaluate(self, images: Any = None) -> dict[str, Any]:
        """Scores the last row again, with the dearer metrics too, and updates `results.json` and the report.

        With `images`, it scores that labelled set instead, and writes nothing.
        """
        if images is not None:
            source, split, contents = self._read(images)
            contents.check_readable(source)
            reading = Reading(class_level=self.config.class_level, label_column=self.config.label_column)
            with self._computing():
                return predicting.scores(self._classifier(), source, split, contents, reading)
        with self.folder.lock(), self._computing():
            learner, progress = self._restored
            if progress.task_step:
                raise UserError("The run stopped within a task. Repeat its command to finish, then evaluate.")
            scores = learner.evaluate(self._tests(), thorough=True)
            if not scores:
                raise UserError(
                    "No task's test images were found as they were. Set --data_dir if they have moved, "
                    "or score other images with --images."
                )
            if self.folder.results.exists():
                progress.results.fill_from(self.folder.read_results())
            progress.results.record(scores)
            progress.results.confusion = progress.results.confusion | learner.confusion
            upgrade(self.folder)
            self.folder.write_results(progress.results)
            report.write(self._program, [self.folder.path], below=False, is_by_product=True)
        return self.results

    def predict(self, images: Any, output: str | Path = "") -> list[Prediction]:
        """The class of each file under `images`, and how likely it is to be right. `output` gets them as CSV."""
        target = Path(output).expanduser()
        owned = OwnedFiles(target.parent)
        if output and not (target.is_file() and not target.stat().st_size):
            owned.check([target.name], "Choose another --output.")
        source, split, contents = self._read(images)
        with self._computing():
            rows = predicting.predictions(self._classifier(), str(images), source, split, contents)
        if output:
            owned.write({target.name: predicting.as_csv(rows).encode(errors="replace")})
        return rows

    def rewind(self) -> str:
        """Drops the unfinished task's progress and the sets not begun, so that others can take their place."""
        with self.folder.lock():
            progress = checkpoints.rewind(self.folder.checkpoints)
            upgrade(self.folder)
            stored, finished = self.folder.read(), progress.finished
            self.layout = stored.layout.up_to_source(stored.layout.tasks[finished - 1].source)
            self.config = replace(self.config, seq=self.config.seq[: len(self.layout.locations)])
            undone = [change for change in stored.changes if change["from_task"] >= finished]
            settings = {**stored.settings, "seq": self.config.seq}
            for change in reversed(undone):
                settings |= change["before"]
            changes = [change for change in stored.changes if change not in undone]
            self.folder.store(replace(stored, settings=settings, layout=self.layout, changes=changes))
        vars(self).pop("_restored", None)
        if self.folder.saved_model.exists():  # It may hold the weights that were just dropped.
            with contextlib.suppress(UserError):
                self.export()
        return self.layout.names[finished - 1]

    def export(self, output: str | Path = "") -> Path:
        """Writes the SavedModel. With `output`, nothing is written to the run folder."""
        with contextlib.nullcontext() if output else self.folder.lock(), self._computing():
            learner, progress = self._restored
            from continual_tf.store import saved_model

            target = Path(output or self.folder.saved_model).expanduser()
            return saved_model.write(learner, target, progress.step, is_ours=not output)

    def sample(
        self, output: str | Path = "", images: Any = None, task: int | None = None, count: int = 48, seed: int = 0
    ) -> list[Path]:
        """Draws samples, reconstructions, interpolations and traversals, of the tasks or of `images`."""
        if not 1 <= count <= MOST_SAMPLES or not 0 <= seed < 2**31:
            raise UserError(f"--count must be from 1 to {MOST_SAMPLES}, and --seed from 0 to 2³¹ − 1.")
        own = None
        if images is not None and not (isinstance(images, str) and not images):
            source, own, contents = self._read(images)
            contents.check_readable(source)
        learner = self.learner
        from continual_tf.evaluation import pictures

        if "generate" not in learner.signatures():
            raise UserError(f"--method={self.config.method} only classifies, so it has nothing to draw.")
        if task is not None and not 0 <= task <= learner.task:
            raise UserError(f"--task must be from 0 to {learner.task}.")
        if own is None:
            examples = pictures.examples(learner, self._tests(), 64)
        else:
            examples = {learner.task if task is None else task: own.images(slice(64))}
        shown = {task: group[:count] for task, group in examples.items()}
        sheets = pictures.overview(learner, shown, count, seed) | pictures.latent_pictures(learner, examples)
        files = {f"{'' if own is None else 'own_'}{name}.png": pixels for name, pixels in sheets.items()}
        if not output:
            return [pictures.save(self.folder.figures / name, pixels) for name, pixels in files.items()]
        folder = OwnedFiles(Path(output).expanduser())
        folder.check(files, "Choose another --output.")
        return folder.write({name: pictures.png(pixels) for name, pixels in files.items()})

    def call(self, name: str, **inputs: Any) -> dict[str, np.ndarray]:
        """Calls a signature of the SavedModel on NumPy arrays."""
        signatures = self.learner.signatures()
        if name not in signatures:
            raise UserError(f"This run has no '{name}'; it has {', '.join(signatures)}.")
        arrays = {key: np.asarray(value) for key, value in inputs.items()}
        for key, spec in signatures[name].inputs.items():
            array = arrays.get(key)
            if (
                array is None
                or not spec.shape.is_compatible_with(array.shape)
                or (key == "images" and array.dtype != np.uint8)
            ):
                raise UserError(f"'{name}' needs {key} as {spec.dtype.name} of shape {spec.shape}.")
        if "task" in signatures[name].inputs and not np.isin(arrays["task"], range(self.learner.task + 1)).all():
            raise UserError(f"task must be from 0 to {self.learner.task}.")
        rows = max(len(array) for key, array in arrays.items() if key != "seed")
        with self._computing():
            if "seed" in arrays or rows <= _CHUNK:
                return signatures[name](arrays)
            parts = [
                signatures[name]({key: array[start : start + _CHUNK] for key, array in arrays.items()})
                for start in range(0, rows, _CHUNK)
            ]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def read_images(self, path: Any, *, names: bool = False) -> Any:
        """A file, folder, archive, .npz or array as uint8 images of the run's size, in order of file name.

        With `names`, it gives the images and their paths. Without, an unreadable file is an error, since
        leaving it out would shift every later image against the caller's list of files.
        """
        source, images, contents = self._read(path)
        if contents.unreadable and (not names or not len(images)):
            raise UserError(
                f"{source.location} has {len(contents.unreadable)} unreadable file(s): {listed(contents.unreadable)}. "
                "`images, names = read_images(path, names=True)` leaves such files out."
            )
        files = predicting.file_names(str(path), source, ["/".join(parts) for parts in contents.paths()])
        return (images.images(), files) if names else images.images()

    def _read(self, images: Any) -> tuple[sources.Source, Split, Contents]:
        data_dir = sources.data_folder(self.config.data_dir)
        spec = os.fspath(images) if isinstance(images, str | os.PathLike) else memory.InMemory.of(images, 0)
        sources.check_unambiguous(spec, data_dir)
        source = sources.find(spec, data_dir, download=False)
        split, contents = dataset.load_images(source, self.layout)
        dataset.tell(source, contents, [])
        return source, split, contents

    def _classifier(self) -> "Learner":
        if "classify" not in self.learner.signatures():
            raise UserError("This run was learnt without labels, so it has no classes to predict.")
        return self.learner

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with training.tensorflow_failures(self.config):
            load_tensorflow()
            from continual_tf.runtime import exact_float32

            with exact_float32():
                yield

    def _tests(self) -> list[Split | None]:
        tasks = load_tasks(self.config, self.layout, len(self.layout.tasks))
        for message in tasks.outgrown:
            note(message)
        return tasks.test
