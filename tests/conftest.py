import gc
import os
import signal

import pytest

from continual_tf.reporting import plots
from continual_tf.startup import load_tensorflow

tf = load_tensorflow()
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


@pytest.fixture(scope="module", autouse=True)
def blank_charts(request):
    """Rendering a report's charts takes longer than a tiny run, so only modules marked `charts` do it."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("charts"):
            patch.setattr(plots, "_chart", lambda _: plots.Chart(b"", b""))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads the user's data or writes to their cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
