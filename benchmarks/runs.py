"""What surrounds training: start-up, the loop's overhead, scoring, checkpoints, export and serving."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import lts_tf
import vcae_tf
from benchmarks.steps import learner_for
from benchmarks.timing import once, quietly, typical
from continual_tf.startup import load_tensorflow
from continual_tf.store import checkpoints
from continual_tf.store.results import Results

ROOT = Path(__file__).parents[1]


def start_up(scale, scratch):
    def command(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, check=False)

    commands = {"--help": ["run_lts.py", "--help"], "a mistyped flag": ["run_lts.py", "--sed=1"]}
    commands["importing the learner"] = ["-c", "import lts_tf.learner"]
    return {name: typical(functools.partial(command, *arguments), 0.5) for name, arguments in commands.items()}


def around_training(program, settings, scale, scratch):
    learner, train = learner_for(program, settings)
    from continual_tf.store import saved_model

    test, folder = train[0].sample(1000).repeated(scale), scratch / f"{program.name}-{learner.config.recipe}"
    folder.mkdir()

    def checkpoint():
        values = learner.values()
        checkpoints.save(folder / "checkpoints", checkpoints.Checkpoint(checkpoints.Progress(Results("")), values))

    timings = {
        f"scoring {len(test):,} images": typical(lambda: learner.evaluate([test], thorough=False), 0),
        "checkpoint": typical(checkpoint, 0),
        "export": once(lambda: saved_model.write(learner, folder / "saved_model", 0)),
    }
    tf = load_tensorflow()
    model = tf.saved_model.load(folder / "saved_model")
    for name in [name for name in ("classify", "reconstruct", "generate") if name in model.signatures]:
        for batch in (1, 256):
            offered = {"images": test.images(slice(batch)), "task": np.zeros(batch, np.int32), "seed": [0, 1]}
            inputs = {key: tf.constant(offered[key]) for key in learner.signatures()[name].inputs}
            timings[f"{name}, batch {batch}"] = typical(functools.partial(model.signatures[name], **inputs), 0.3)
    return timings


def overhead(scale, scratch):
    """A real run's phases, and the part of them that is not the compiled step."""
    load_tensorflow()
    from continual_tf.loop import Loop
    from continual_tf.runtime import Runtime

    spent = {"phases": 0.0, "steps": 0.0}

    def timed(name, function):
        def wrapper(*arguments):
            result = []
            spent[name] += once(lambda: result.append(function(*arguments)))
            return result[0]

        return wrapper

    compile_phase = Runtime.compile
    Runtime.compile = lambda *arguments: timed("steps", compile_phase(*arguments))
    Loop._train = timed("phases", Loop._train)
    with quietly():
        lts_tf.train(
            seq="glyphs", recipe="fast", student_steps=1500 * scale, teacher_steps=750 * scale, workdir=scratch / "run"
        )
    return {"all training": spent["phases"], "input, curves, logs, checkpoints": spent["phases"] - spent["steps"]}


def many_tasks(tasks, calls, scale, scratch):
    """Memory must not follow the number of tasks, nor that of runs in one process: compare the peaks."""

    def train():
        for call in range(calls * scale):
            workdir = scratch / f"{tasks} tasks, call {call} of {calls}"
            lts_tf.train(seq="digits", recipe="fast", max_steps=1, repeats=tasks, workdir=workdir, steps_per_call=1)

    with quietly():
        return {"whole": once(train)}


def analytic(images, scale, scratch):
    """The closed-form classifier through each interface. Memory must not follow the number of images."""
    random, folder = np.random.RandomState(0), scratch / f"analytic {images}"
    pixels = random.randint(0, 256, (images * scale, 32, 32, 3), np.uint8)
    np.savez(path := scratch / f"{images}.npz", x=pixels, y=np.arange(len(pixels)) % 10)
    del pixels
    with quietly():
        timings = {"learning": once(lambda: lts_tf.train(seq=[path], method="analytic", recipe="fast", workdir=folder))}
    run, files = lts_tf.load(folder), scratch / "to predict"
    files.mkdir(exist_ok=True)
    for index in range(256):
        Image.fromarray(random.randint(0, 256, (12, 16, 3), np.uint8)).resize((640, 480)).save(files / f"{index}.jpg")
    tf = load_tensorflow()
    served = tf.saved_model.load(run.folder.saved_model).signatures["predict"]
    encoded = tf.constant([path.read_bytes() for path in files.iterdir()])
    command = [sys.executable, "run_lts.py", "predict", f"--workdir={folder}", f"--images={files}"]
    return timings | {
        "256 files by command": once(lambda: subprocess.run(command, cwd=ROOT, capture_output=True, check=True)),
        "256 files from Python": typical(lambda: run.predict(files), 0),
        "256 files by SavedModel": typical(lambda: served(encoded=encoded), 0),
        "1 file by SavedModel": typical(lambda: served(encoded=encoded[:1]), 0.3),
    }


CASES = {
    "start-up": start_up,
    "lts original": functools.partial(around_training, lts_tf.PROGRAM, {}),
    "lts fast": functools.partial(around_training, lts_tf.PROGRAM, {"recipe": "fast"}),
    "vcae original": functools.partial(around_training, vcae_tf.PROGRAM, {}),
    "overhead": overhead,
    **{f"memory: {n} tasks": functools.partial(many_tasks, n, 1) for n in (3, 15)},
    "memory: 5 runs of 3 tasks": functools.partial(many_tasks, 3, 5),
    **{f"analytic on {n:,}": functools.partial(analytic, n) for n in (2000, 20_000)},
}
