"""Small data, small networks and real processes for the tests."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from continual_tf.data.layout import Layout, TaskInfo
from continual_tf.data.sequence import load_tasks
from continual_tf.loop import Loop, Observer
from continual_tf.runtime import Runtime
from continual_tf.store import checkpoints
from continual_tf.store.recorder import Recorder

ROOT = Path(__file__).parents[1]
TINY_LTS = {
    "recipe": "fast",
    "features": "none",
    "precision": "float32",
    "batch_size": 16,
    "teacher_width": 4,
    "vae_width": 4,
    "latents": 4,
    "classifier": "4,p,8",
    "max_steps": 3,
    "steps_per_call": 1,
}
TINY_VCAE = {
    "batch_size": 16,
    "width": 4,
    "latents": 4,
    "hidden_units": 8,
    "likelihood_samples": 4,
    "max_steps": 3,
    "steps_per_call": 1,
}

TINY_ANALYTIC = {"method": "analytic", "features": "patches", "patches": "8,8"}
COLOURED = np.random.RandomState(0).randint(0, 256, (40, 16, 16, 3), np.uint8), np.arange(40) % 10


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def start(program, *arguments, **options):
    command = [sys.executable, ROOT / f"run_{program}.py", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process):
    output = process.communicate(timeout=600)[0]
    assert "Traceback" not in output, output
    return process.returncode, output


def layout_of(size, channels, labelled, tasks):
    outputs = list(range(10)) if labelled else []
    names = [str(output) for output in outputs]
    infos = [TaskInfo(f"t{i}", i, 5330, names, outputs, [533] * len(outputs), labelled, 0, 0) for i in range(tasks)]
    return Layout(size, channels, labelled, names, [info.name for info in infos], infos)


def picture(seed, size=(28, 28), colour=True):
    """Smooth, so that lossy formats keep it nearly as it is."""
    coarse = np.random.RandomState(seed).randint(0, 256, (3, 3, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert("RGB" if colour else "L")


def write_folder(folder, classes, each=6, first=0, **options):
    """A folder per class; the class "" puts loose images in `folder`. `first` chooses other pictures."""
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(each):
            picture(100 * label + first + index, **options).save(folder / name / f"{index}.png")
    return folder


def weights_of(workdir):
    return checkpoints.load(Path(workdir) / "checkpoints").values


def assert_same_weights(first, second, **tolerance):
    assert first.keys() == second.keys()
    for name in first:
        check = np.testing.assert_allclose if tolerance else np.testing.assert_array_equal
        check(first[name], second[name], err_msg=name, **tolerance)


class LastLosses(Observer):
    def __init__(self):
        self.losses = {}

    def stepped(self, phase, first, losses):
        self.losses[phase.name] = {name: values[-1] for name, values in losses.items()}


@contextlib.contextmanager
def eagerly():
    """For a step or two of tiny networks, tracing costs more than it saves."""
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


def take_steps(program, settings, tasks=(-1,)):
    """Trains some tasks without a run folder; gives the learner and each phase's last losses."""
    config = program.resolve(settings)
    data, last = load_tasks(config), LastLosses()
    learner = program.learner(program.config_of(vars(config) | config.fitted(data.layout)), data.layout)
    with pytest.MonkeyPatch.context() as patch:  # Making the kernels anew would add half to a tiny run.
        patch.setattr("continual_tf.loop.release_memory", lambda: None)
        Loop(learner, data, Runtime(config), last).run([task % len(data.train) for task in tasks])
    return learner, last.losses


@contextlib.contextmanager
def interrupted_at(step):
    """The training inside must reach this step, where it is saved and stopped as by Ctrl-C."""

    def stop(recorder):
        recorder.save()
        if recorder._progress.step == step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "save_if_due", stop)
        yield
