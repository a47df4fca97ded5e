import gc
import os
import signal

import pytest

from continual_tf.reporting import plots
from continual_tf.startup import load_tensorflow

tf = load_tensorflow()
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a core, and more threads would only wait for each other.
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # The processes that tests start must round as this one does.
    tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with Ctrl-C ignored.


def pytest_collection_finish():
    """Every task begins with a collection of garbage, which need not search the libraries each time.

    Tracing makes objects by the million, so Python's own collections are made rarer too.
    """
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def blank_charts():
    """Rendering a report's charts takes longer than a tiny run, so only tests that use `charts` do it."""
    render = plots._chart
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "_chart", lambda _: plots.Chart(b"", b""))
        yield render


@pytest.fixture
def charts(blank_charts, monkeypatch):
    monkeypatch.setattr(plots, "_chart", blank_charts)


@pytest.fixture
def no_export(monkeypatch):
    """For tests of training alone. It skips the export, a quarter of a tiny run, and the latent pictures."""
    monkeypatch.setattr("continual_tf.store.saved_model.is_current", lambda *_: True)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads the user's data or writes to their cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
