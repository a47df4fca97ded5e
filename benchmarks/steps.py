"""A training step on the second task, for each family and method. LTS's is the student's and the teacher's."""

import functools
from dataclasses import replace

import lts_tf
import vcae_tf
from benchmarks.timing import typical
from continual_tf.data.sequence import load_tasks
from continual_tf.startup import load_tensorflow

FAMILIES = {"S28": 28, "S32": 32, "S32b": 32, "U32": 32, "U64": 64}


def learner_for(program, settings):
    """On the embedded sets, given three channels above 28 pixels."""
    config = program.resolve({"seq": "digits,glyphs", "classes_per_task": 0, "max_steps": 2, **settings})
    tasks = load_tasks(config)
    channels = 3 if tasks.layout.size > 28 else 1
    config = program.config_of(vars(config) | config.fitted(tasks.layout))
    learner = program.learner(config, replace(tasks.layout, channels=channels))
    learner.grow(1)
    learner.start_task()
    return learner, [replace(split, channels=channels) for split in tasks.train]


def family_settings(name):
    return {"networks": name, "image_size": FAMILIES[name], "mode": "unsupervised" if name[0] == "U" else "auto"}


def matmul(scale, scratch):
    tf = load_tensorflow()
    matrix = tf.random.normal([2048, 2048])
    return {"2048×2048": typical(lambda: tf.matmul(matrix, matrix)[0, 0].numpy())}


def step(program, settings, scale, scratch):
    learner, train = learner_for(program, settings)
    from continual_tf.runtime import Runtime

    runtime, total = Runtime(learner.config), 0
    for phase in learner.phases(train if learner.uses_past_data else train[1:]):
        call = next(runtime.calls(phase, 0, 1000))
        total += typical(functools.partial(runtime.compile(phase, 1000, 0), *call)) / call[1]
    return {"step": total}


def plain(name, scale, scratch):
    learner, _ = learner_for(lts_tf.PROGRAM, family_settings(name))
    from benchmarks.plain import plain_step

    return {"step": typical(plain_step(learner))}


lts, vcae = (
    functools.partial(functools.partial, step, lts_tf.PROGRAM),
    functools.partial(functools.partial, step, vcae_tf.PROGRAM),
)
TEN_DRAWS = {"method": "vcl", "draws": 10, "batch_size": 50}
CASES = {
    "matmul": matmul,
    **{f"step {name}": lts(family_settings(name)) for name in FAMILIES},
    "step S28 bfloat16": lts({"precision": "bfloat16"}),
    **{f"plain {name}": functools.partial(plain, name) for name in ("S28", "U64")},
    **{
        f"step fast {method}": lts({"recipe": "fast", "method": method})
        for method in lts_tf.PROGRAM.methods
        if method != "analytic"
    },
    "step best lts": lts({"recipe": "best", "image_size": 32}),
    **{
        f"step conv {method}" if method != "vcl" else "step vcl": vcae({"method": method})
        for method in vcae_tf.PROGRAM.methods
    },
    "step vcl 10 draws of weights": vcae(TEN_DRAWS),
    "step vcl 10 draws of activations": vcae(TEN_DRAWS | {"local_reparameterisation": True}),
}
