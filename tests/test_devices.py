"""Several devices and several workers; `pytest -m gpu` runs the check that needs a GPU."""

import json
import os
import socket

import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_LTS, TINY_VCAE, assert_same_weights, finish, flags, start, take_steps, weights_of
from tensorflow.python.framework import kernels
from test_learners import state
from test_lifelong import wait_for_step

import lts_tf
import vcae_tf
from continual_tf.context import Context, Noise
from continual_tf.data.sequence import load_tasks

LTS = TINY_LTS | {"seq": "digits", "classes_per_task": 5, "max_steps": 1}
VCAE = TINY_VCAE | {"seq": "digits", "classes_per_task": 5, "max_steps": 1}


@pytest.mark.parametrize(
    ("package", "settings"),
    [
        (lts_tf, LTS),
        (lts_tf, {"seq": "digits", "classes_per_task": 5, "max_steps": 1, "batch_size": 16, "image_size": 16}),
        (vcae_tf, VCAE),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 3}),
        (vcae_tf, VCAE | {"method": "si"}),
    ],
)
def test_a_step_on_two_devices_equals_the_step_on_one(package, settings):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("Mirrored variables would be on the GPUs.")
    one, one_losses = take_steps(package.PROGRAM, settings | {"distribute": "off"})
    two, two_losses = take_steps(package.PROGRAM, settings | {"distribute": "mirrored"})
    for phase, losses in one_losses.items():
        assert two_losses[phase] == pytest.approx(losses, rel=2e-3, abs=2e-4)
    # Adam's first moments are the gradients. The weights would only show their signs.
    first, second = state(one), state(two)
    for name in [name for name in first if "/first/" in name or name.endswith(("/mean", "/variance"))]:
        assert np.linalg.norm(first[name] - second[name]) <= 0.02 * np.linalg.norm(first[name]) + 1e-5, name
    for variable in two.variables().values():
        copies = (variable if isinstance(variable, tf.Variable) else variable.value).values
        np.testing.assert_array_equal(*copies)


def start_workers(program, arguments):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    return [
        start(program, *arguments, env=os.environ | {"TF_CONFIG": config, "no_proxy": "127.0.0.1"})
        for config in configs
    ]


@pytest.mark.parametrize(("program", "settings"), [("lts", LTS), ("vcae", VCAE)])
def test_two_workers_finish_after_one_is_killed(tmp_path, program, settings):
    arguments = [*flags(settings | {"max_steps": 20}), "--checkpoint_seconds=0", f"--workdir={tmp_path}"]
    chief, worker = start_workers(program, arguments)
    try:
        wait_for_step(chief, tmp_path, 5)
        worker.kill()
        assert finish(chief)[0] != 0
        chief, worker = start_workers(program, arguments)
        (status, output), (worker_status, worker_output) = finish(chief), finish(worker)
    finally:
        chief.kill()
        worker.kill()
    assert (status, worker_status) == (0, 0), output + worker_output
    assert "Continuing from step" in output and "2 CPU devices" in output and "Written" not in worker_output
    assert (tmp_path / "saved_model" / "saved_model.pb").exists()
    assert len(json.loads((tmp_path / "results.json").read_text())["tasks"]) == 2


def has_kernel(node, devices):
    def allows(constraint):
        kind = node.attr[constraint.name].type
        return not kind or kind in constraint.allowed_values.list.type

    offered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(kernel.device_type in devices and all(map(allows, kernel.constraint)) for kernel in offered)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="This TensorFlow lists no GPU kernels.")
@pytest.mark.parametrize(
    ("package", "settings", "dtype"),
    [
        (lts_tf, LTS | {"recipe": "best", "labels_per_task": 100}, "bfloat16"),
        (lts_tf, LTS | {"recipe": "original", "networks": "S32", "image_size": 16}, "float32"),
        (lts_tf, LTS | {"method": "curl"}, "bfloat16"),
        (vcae_tf, VCAE | {"recipe": "best", "likelihood": "logistic"}, "float32"),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 2}, "float32"),
    ],
)
def test_every_op_of_a_step_has_a_gpu_kernel_with_and_without_xla(package, settings, dtype):
    """Needs no GPU: TensorFlow's registry says what would run on one."""
    tf.function(lambda: tf.ones(2) * 2, jit_compile=True)()  # XLA registers its kernels when it is first used.
    config = package.PROGRAM.resolve(settings)
    tasks = load_tasks(config)
    learner = package.PROGRAM.learner(config, tasks.layout)
    learner.grow(1)
    assert all(tf.as_dtype(v.dtype) == tf.float32 for v in learner.variables().values())  # int32 stays on the host.
    for phase in learner.phases(tasks.train[1:]):

        @tf.function(autograph=False)
        def step(batch, seed, share, phase=phase):
            context = Context(Noise(seed), dtype, stochastic=True, statistics_rate=share, step=share, progress=share)
            return phase.step(batch, context)

        graph = step.get_concrete_function(phase.batches(0), tf.constant([0, 0]), tf.constant(0.5)).graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        for devices in (("GPU", "DEFAULT"), ("XLA_GPU_JIT",)):
            assert {node.op for node in nodes if not has_kernel(node, devices)} <= {"Placeholder"}


@pytest.mark.gpu
@pytest.mark.parametrize(("package", "settings"), [(lts_tf, LTS), (vcae_tf, VCAE)])
def test_a_gpu_holds_the_variables_and_agrees_with_the_cpu(tmp_path, package, settings):
    assert tf.config.list_physical_devices("GPU"), "TensorFlow sees no GPU."
    settings = settings | {"distribute": "off", "max_steps": 2}
    learner, _ = take_steps(package.PROGRAM, settings)
    assert all("GPU" in (v if isinstance(v, tf.Variable) else v.value).device for v in learner.variables().values())
    run = package.train(**settings, workdir=tmp_path)
    inputs = {"images": run.read_images("digits")[:8], "task": np.zeros(8, np.int32)}
    on_gpu = run.call("encode", **inputs)
    with tf.device("CPU:0"):
        assert_same_weights(package.load(tmp_path).call("encode", **inputs), on_gpu, atol=1e-3)
    assert all(np.isfinite(value).all() for value in weights_of(tmp_path).values())
