"""Several devices and several workers; `pytest -m gpu` runs the check that needs a GPU."""

import contextlib
import json
import os
import socket
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    TINY_ANALYTIC,
    TINY_LTS,
    TINY_VCAE,
    assert_same_weights,
    finish,
    flags,
    start,
    take_steps,
    weights_of,
)
from tensorflow.python.framework import kernels
from test_learners import state
from test_lifelong import wait_for_step

import lts_tf
import vcae_tf
from continual_tf import UserError, runtime, startup
from continual_tf.commands.training import tensorflow_failures
from continual_tf.context import Context, Noise
from continual_tf.data.sequence import load_tasks
from lts_tf.classifiers import AnalyticLearner

LTS = TINY_LTS | {"seq": "digits", "classes_per_task": 5, "max_steps": 1}
VCAE = TINY_VCAE | {"seq": "digits", "classes_per_task": 5, "max_steps": 1}
# Adam's first step follows each gradient's sign, so the generator would see the rounding of the critic's smallest ones.
STILL = {"critic_rate": 0}


@pytest.mark.parametrize(
    ("package", "settings"),
    [
        (lts_tf, LTS | {"grey_warp": 1}),
        (lts_tf, {"seq": "digits", "classes_per_task": 5, "max_steps": 1, "batch_size": 16, "image_size": 16} | STILL),
        (lts_tf, LTS | {"method": "derpp", "max_steps": 2}),
        (lts_tf, LTS | TINY_ANALYTIC),
        (vcae_tf, VCAE),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 3}),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 3, "local_reparameterisation": True}),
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
    for name in [
        name for name in first if "/first/" in name or name.endswith(("/mean", "/variance", "/means", "/labels"))
    ]:
        assert np.linalg.norm(first[name] - second[name]) <= 0.02 * np.linalg.norm(first[name]) + 1e-5, name
    for variable in two.variables().values():
        copies = (variable if isinstance(variable, tf.Variable) else variable.value).values
        np.testing.assert_array_equal(*copies)


def start_workers(arguments):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    return [
        start("lts", *arguments, env=os.environ | {"TF_CONFIG": config, "no_proxy": "127.0.0.1"}) for config in configs
    ]


def test_two_workers_finish_after_one_is_killed(tmp_path):
    arguments = [*flags(LTS | {"max_steps": 20}), "--checkpoint_seconds=0", f"--workdir={tmp_path}"]
    chief, worker = start_workers(arguments)
    try:
        wait_for_step(chief, tmp_path, 5)
        worker.kill()
        assert finish(chief)[0] != 0
        chief, worker = start_workers(arguments)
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
        (lts_tf, LTS | {"grey_warp": 1}, "bfloat16"),
        (lts_tf, LTS | {"method": "curl"}, "bfloat16"),
        (vcae_tf, VCAE | {"recipe": "best", "likelihood": "logistic"}, "float32"),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 2}, "float32"),
        (vcae_tf, VCAE | {"method": "vcl", "draws": 2, "local_reparameterisation": True}, "float32"),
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


def pretend(monkeypatch, physical, visible):
    devices = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(physical)]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: devices)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: devices[:visible])
    runtime._advise_on.cache_clear()
    return runtime.Runtime(lts_tf.PROGRAM.resolve({"seq": "digits"}))


def test_one_of_three_gpus_is_used_and_hidden_ones_are_not(monkeypatch, capsys):
    assert pretend(monkeypatch, 3, 3).describe() == "1 GPU device, float32, XLA, 50 step(s) a call"
    assert "--distribute=mirrored" in capsys.readouterr().err
    assert pretend(monkeypatch, 3, 0).describe() == "1 CPU device, float32, 1 step(s) a call"
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("machine", "given", "chosen"), [("x86_64", None, "1"), ("x86_64", "0", "0"), ("aarch64", None, None)]
)
def test_onednn_is_asked_for_on_x86_unless_the_user_chose(monkeypatch, machine, given, chosen):
    environment = {"TF_ENABLE_ONEDNN_OPTS": given} if given else {}
    monkeypatch.setattr(startup, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(startup, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(startup, "_muted_stderr", contextlib.nullcontext)
    monkeypatch.setattr(startup.platform, "machine", lambda: machine)
    startup.load_tensorflow.__wrapped__()
    assert environment.get("TF_ENABLE_ONEDNN_OPTS") == chosen


def test_a_driver_without_a_gpu_gets_tensorflow_s_reason(monkeypatch, capsys):
    log = "I0 port.cc:1] oneDNN is on\nE0 cuda_platform.cc:51] failed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(startup.shutil, "which", lambda name: name)
    monkeypatch.setattr(startup.subprocess, "run", lambda *_, **__: SimpleNamespace(stderr=log))
    startup.why_no_gpu.cache_clear()
    pretend(monkeypatch, 0, 0)
    assert capsys.readouterr().err.endswith("says:\nfailed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\n")


@pytest.mark.parametrize(
    ("message", "distribute", "wording"),
    [("No PTX compiler: ptxas not found", "off", "--noxla"), ("reset", "off", "reset"), ("reset", "workers", "worker")],
)
def test_only_a_run_with_workers_blames_a_worker(message, distribute, wording):
    config = lts_tf.PROGRAM.resolve({"seq": "digits", "distribute": distribute})
    with pytest.raises(UserError, match=wording), tensorflow_failures(config):
        raise tf.errors.UnavailableError(None, None, message)


def test_scores_are_computed_without_tf32(tmp_path, monkeypatch, no_export):
    seen = []
    enabled = tf.config.experimental.tensor_float_32_execution_enabled
    monkeypatch.setattr(AnalyticLearner, "evaluate", lambda *_, **__: seen.append(enabled()) or {0: {"accuracy": 1}})
    lts_tf.train(**TINY_ANALYTIC, seq="digits", workdir=tmp_path).evaluate()
    assert seen == [False, False] and enabled()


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
