"""Inception's features of real test images, which are dear and do not change, so they are computed once."""

import contextlib
import hashlib
import tempfile
from pathlib import Path

import numpy as np

from continual_tf.data.cache import FEATURES_SUFFIX
from continual_tf.data.split import Split
from continual_tf.evaluation.inception import Inception


class RealFeatures:
    """Those of a cached set lie in its cache entry, and go when it does. Others last as long as this object."""

    def __init__(self, network: Inception) -> None:
        self._network = network
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, real: Split) -> np.ndarray:
        images = real.images()
        key = hashlib.sha256(f"{self._network.digest} {images.shape}".encode() + images.tobytes()).hexdigest()[:32]
        path = real.cache_entry and real.cache_entry / f"{key}{FEATURES_SUFFIX}"
        if path and key not in self._known:
            with contextlib.suppress(OSError, ValueError, EOFError):  # Absent or cut short.
                self._known[key] = np.load(path)
        if key not in self._known:
            self._known[key] = self._network(images)[0]
            if path:
                _store(path, self._known[key])
        return self._known[key]


def _store(path: Path, features: np.ndarray) -> None:
    """Runs may share the cache, and its entry may have gone meanwhile."""
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=FEATURES_SUFFIX, delete=False) as file:
            np.save(file, features)
        Path(file.name).replace(path)
