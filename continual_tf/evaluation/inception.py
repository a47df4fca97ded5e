"""InceptionV3 (Szegedy et al., 2016) with torchvision's ImageNet weights. It only scores, and never trains anything."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError
from safetensors.numpy import load
from tqdm import tqdm

from continual_tf import ops
from continual_tf.data.split import Split
from continual_tf.errors import UserError
from continual_tf.nn.hub import published_file

PUBLISHED = "timm/inception_v3.tv_in1k"
SIDE = 299
_CHUNK = 8  # Larger chunks leave the CPU's cache.


class Inception:
    def __init__(self, weights: Mapping[str, np.ndarray], digest: str = "") -> None:
        """`weights` have torchvision's names and layout. `digest` tells them from others."""
        self._weights, self.digest = weights, digest
        self._network = tf.function(self._outputs, autograph=False).get_concrete_function(
            tf.TensorSpec([None, None, None, 3], tf.uint8)
        )

    @classmethod
    def load(cls, path: str = "") -> "Inception":
        """From a .safetensors file, or else from the published one."""
        advice = "Copy its model.safetensors and give that as --inception_weights, or use --extra_metrics=probe."
        file = Path(path).expanduser() if path else published_file(PUBLISHED, "model.safetensors", advice)
        try:
            content = file.read_bytes()
            return cls(load(content), hashlib.sha256(content).hexdigest())
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise UserError(
                f"--inception_weights takes a file like {PUBLISHED}'s model.safetensors, and {file} is not one "
                f"({type(error).__name__}: {str(error)[:200]})."
            ) from None

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The 2,048 features and the 1,000 class probabilities of uint8 images."""
        outputs = []
        with tqdm(desc="InceptionV3", total=len(images), unit=" images", delay=2, leave=False, disable=None) as bar:
            for x, _ in replace(Split.of(images), channels=3).chunks(_CHUNK):
                outputs.append(self._network(tf.constant(x)))
                bar.update(len(x))
        features, probabilities = map(np.concatenate, zip(*outputs, strict=True))
        return features, probabilities

    def _outputs(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = self._features(tf.image.resize(ops.to_float(images, -1), (SIDE, SIDE)))
        return features, tf.nn.softmax(features @ self._weights["fc.weight"].T + self._weights["fc.bias"])

    def _features(self, x: tf.Tensor) -> tf.Tensor:
        x = self._conv(self._conv(x, "Conv2d_1a_3x3", 2, "VALID"), "Conv2d_2a_3x3", 1, "VALID")
        x = _max_pool(self._conv(x, "Conv2d_2b_3x3"))
        x = _max_pool(self._conv(self._conv(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", 1, "VALID"))
        for block in ("5b", "5c", "5d"):
            x = self._mixed(x, block, ("5x5", 2), ("3x3dbl", 3))
        x = self._reduction(x, "6a", ("3x3", 0), ("3x3dbl", 3))
        for block in ("6b", "6c", "6d", "6e"):
            x = self._mixed(x, block, ("7x7", 3), ("7x7dbl", 5))
        x = self._reduction(x, "7a", ("3x3", 2), ("7x7x3", 4))
        for block in ("7b", "7c"):
            x = self._mixed(x, block, ("3x3", 2), ("3x3dbl", 3))
        return tf.reduce_mean(tf.cast(x, tf.float32), (1, 2))

    def _mixed(self, x: tf.Tensor, block: str, *branches: tuple[str, int]) -> tf.Tensor:
        """`branches` are the names and depths of those between the 1×1 and the pooling."""
        pooled = tf.nn.avg_pool2d(tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 1, "VALID")
        middle = [self._branch(x, block, *branch) for branch in branches]
        return tf.concat([self._branch(x, block, "1x1", 0), *middle, self._branch(pooled, block, "_pool", 0)], 3)

    def _reduction(self, x: tf.Tensor, block: str, *branches: tuple[str, int]) -> tf.Tensor:
        return tf.concat([*(self._branch(x, block, *branch, stride=2) for branch in branches), _max_pool(x)], 3)

    def _branch(self, x: tf.Tensor, block: str, branch: str, depth: int, stride: int = 1) -> tf.Tensor:
        """Its layers are numbered from 1, unless `depth` is 0. The last has the stride, or may fork into a and b."""
        stem = f"Mixed_{block}.branch{branch}"
        *before, last = [f"{stem}_{number}" for number in range(1, depth + 1)] or [stem]
        for name in before:
            x = self._conv(x, name)
        if f"{last}a.conv.weight" in self._weights:
            return tf.concat([self._conv(x, last + fork) for fork in "ab"], 3)
        return self._conv(x, last, stride, "VALID" if stride > 1 else "SAME")

    def _conv(self, x: tf.Tensor, name: str, stride: int = 1, padding: str = "SAME") -> tf.Tensor:
        """With its batch norm folded in, and a ReLU."""
        kernel, scale, shift, mean, variance = (
            self._weights[f"{name}.{part}"].astype(np.float32)
            for part in ("conv.weight", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var")
        )
        scale = scale / np.sqrt(variance + 1e-3)
        x = tf.nn.conv2d(x, tf.constant(kernel.transpose(2, 3, 1, 0) * scale, x.dtype), stride, padding)
        return tf.nn.relu(tf.nn.bias_add(x, tf.constant(shift - mean * scale, x.dtype)))


def _max_pool(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "VALID")
