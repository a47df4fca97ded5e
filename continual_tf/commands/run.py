"""A stored run, as `eval`, `export`, `sample` and notebooks use it."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from continual_tf.commands import training
from continual_tf.commands.cli import with_experiment
from continual_tf.data import sources
from continual_tf.data.dataset import load_images
from continual_tf.data.sequence import load_tasks
from continual_tf.data.split import Split
from continual_tf.errors import UserError, note
from continual_tf.program import Program
from continual_tf.reporting import report
from continual_tf.store import checkpoints
from continual_tf.store.checkpoints import Progress
from continual_tf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from continual_tf.learner import Learner

MOST_SAMPLES = 1200
_CHUNK = 256


def train(program: Program, **settings: Any) -> "Run":
    settings = with_experiment(program, settings)
    settings.pop("baselines", None)
    [folder] = training.train_all(program, [training.settle(program, settings)])
    return Run(program, folder.path)


class Run:
    """Opens a run folder at its newest checkpoint. `settings` may move `data_dir` and the like."""

    def __init__(self, program: Program, workdir: str | Path, **settings: Any) -> None:
        self._program, self.folder = program, RunFolder(workdir)
        stored = self.folder.read(program.name)
        self.config = program.config.from_settings({**stored.settings, **settings})
        self.layout = stored.layout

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

    def evaluate(self) -> dict[str, Any]:
        """Scores the last row again, with the dearer metrics too, and updates `results.json` and the report."""
        with self.folder.lock(), training.tensorflow_failures():
            learner, progress = self._restored
            if progress.task_step:
                raise UserError("The run stopped within a task. Repeat its command to finish, then evaluate.")
            scores = learner.evaluate(self._tests(), thorough=True)
            if not scores:
                raise UserError("No task's test images were found. Set --data_dir if they have moved.")
            if self.folder.results.exists():
                progress.results.fill_from(self.folder.read_results())
            progress.results.record(scores)
            self.folder.write_results(progress.results)
            report.write(self._program, [self.folder.path], below=False)
        return self.results

    def rewind(self) -> str:
        """Drops the unfinished task's progress and the sets not begun, so that others can take their place."""
        with self.folder.lock():
            stored = self.folder.read()
            finished = checkpoints.rewind(self.folder.checkpoints).finished
            self.layout = stored.layout.up_to_source(stored.layout.tasks[finished - 1].source)
            self.config = replace(self.config, seq=self.config.seq[: len(self.layout.locations)])
            settings = {**stored.settings, "seq": self.config.seq}
            self.folder.store(replace(stored, settings=settings, layout=self.layout))
        vars(self).pop("_restored", None)
        return self.layout.names[finished - 1]

    def export(self, output: str | Path = "") -> Path:
        """Writes the SavedModel."""
        with self.folder.lock(), training.tensorflow_failures():
            learner, progress = self._restored
            from continual_tf.store import saved_model

            return saved_model.write(learner, Path(output or self.folder.saved_model).expanduser(), progress.step)

    def sample(
        self, output: str | Path = "", images: str | Path = "", task: int | None = None, count: int = 48, seed: int = 0
    ) -> list[Path]:
        """Draws samples, reconstructions, interpolations and traversals, of the test sets or of `images`."""
        if not 1 <= count <= MOST_SAMPLES or not 0 <= seed < 2**31:
            raise UserError(f"--count must be from 1 to {MOST_SAMPLES}, and --seed from 0 to 2³¹ − 1.")
        own = self._own_images(images) if images else None
        learner = self.learner
        from continual_tf.evaluation import pictures

        if task is not None and not 0 <= task <= learner.task:
            raise UserError(f"--task must be from 0 to {learner.task}.")
        if own is None:
            examples = pictures.examples(learner, self._tests(), 64)
        else:
            examples = {learner.task if task is None else task: own.images(slice(64))}
        shown = {task: group[:count] for task, group in examples.items()}
        sheets = pictures.overview(learner, shown, count, seed) | pictures.latent_pictures(learner, examples)
        folder, prefix = Path(output or self.folder.figures).expanduser(), "own_" if images else ""
        return [pictures.save(folder / f"{prefix}{name}.png", pixels) for name, pixels in sheets.items()]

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
        if "seed" in arrays or rows <= _CHUNK:
            return signatures[name](arrays)
        parts = [
            signatures[name]({key: array[start : start + _CHUNK] for key, array in arrays.items()})
            for start in range(0, rows, _CHUNK)
        ]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def read_images(self, path: str | Path) -> np.ndarray:
        """A folder, archive or .npz as uint8 images of the run's size, in order of file name."""
        return self._own_images(path).images()

    def _own_images(self, path: str | Path) -> Split:
        source = sources.find(str(path), sources.data_folder(self.config.data_dir), download=False)
        return load_images(source, self.layout, self.config)

    def _tests(self) -> list[Split | None]:
        return load_tasks(self.config, self.layout, len(self.layout.tasks)).test
