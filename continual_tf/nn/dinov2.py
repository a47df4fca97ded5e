"""DINOv2 (Oquab et al., 2023), a pretrained vision transformer, as frozen features.

The weights come from a folder in Hugging Face's format: `config.json` and `model.safetensors`.
"""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from continual_tf.context import INFERENCE, Context
from continual_tf.errors import UserError, suggestion
from continual_tf.nn.hub import published_file

PUBLISHED = {"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
_FILES = ("config.json", "model.safetensors")
CLASS_TOKENS = 4  # Of the last layers.
_IMAGENET_MEAN, _IMAGENET_STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def locate(source: str) -> list[Path]:
    """Downloaded on first use, and found without a network afterwards."""
    if source not in PUBLISHED:
        paths = [Path(source).expanduser() / name for name in _FILES]
        if not all(path.is_file() for path in paths):
            raise UserError(
                f"--features={source} is not a known name, nor a folder with DINOv2's {' and '.join(_FILES)}."
                f"{suggestion(source, [*PUBLISHED, 'patches', 'none'])}"
            )
        return paths
    advice = f"Copy its {' and '.join(_FILES)} into a folder, and give that as --features."
    return [published_file(PUBLISHED[source], name, advice) for name in _FILES]


def _read(source: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    about, weights = locate(source)
    try:
        config = json.loads(about.read_bytes())
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            raise ValueError("it is not DINOv2 small, base or large")
        values = load_file(weights)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"--features={source} needs DINOv2's {' and '.join(_FILES)}: {error}.") from None
    return config, {name.removeprefix("dinov2."): value.astype(np.float32) for name, value in values.items()}


def _bicubic(before: int, after: int) -> np.ndarray:
    """The matrix that resizes one axis as PyTorch does, whose cubic kernel is sharper than TensorFlow's."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(t <= 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    return np.einsum("ot,otb->ob", weights, np.eye(before)[taps.clip(0, before - 1).astype(int)])


@keras.saving.register_keras_serializable("continual_tf")
class Dinov2(keras.layers.Layer):
    """From images in [0, 1] of any side to features, read at about `side` pixels.

    The published weights are not Keras weights, so checkpoints do not copy them. One empty weight is
    named after their checksum, which keeps a run from being opened with other weights.
    """

    takes_context = True
    chunk = 4  # Images at a time.

    def __init__(self, source: str, side: int = 224, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self.source, self.side = source, side
        config, values = _read(source)
        self._patch, self._heads = config["patch_size"], config["num_attention_heads"]
        self._depth, self._width = config["num_hidden_layers"], config["hidden_size"]
        self._grid, self._epsilon = max(1, round(side / self._patch)), config["layer_norm_eps"]
        checksum = 0
        for name in sorted(values):
            checksum = zlib.crc32(values[name].data, checksum)
        self.add_weight((0,), "zeros", trainable=False, name=f"pretrained_weights_{checksum:08x}")
        self._frozen = {name: tf.Variable(value, False, dtype=tf.float32) for name, value in self._folded(values)}
        self.built = True

    def _folded(self, values: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
        """The weights with every fixed scale and shift multiplied into the dense layer beside it."""
        first, table = np.split(values["embeddings.position_embeddings"][0], [1])
        resize = _bicubic(math.isqrt(len(table)), self._grid)
        folded = [
            ("positions", np.kron(resize, resize) @ table + values["embeddings.patch_embeddings.projection.bias"]),
            ("class_token", values["embeddings.cls_token"] + first),
            ("patches", values["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)),
            ("scale", values["layernorm.weight"]),
            ("shift", values["layernorm.bias"]),
        ]
        for layer in range(self._depth):
            own = {name.removeprefix(f"encoder.layer.{layer}."): value for name, value in values.items()}
            for name, theirs, norm, gain in (
                ("query", "attention.attention.query", "norm1", (self._width / self._heads) ** -0.5),
                ("key", "attention.attention.key", "norm1", 1.0),
                ("value", "attention.attention.value", "norm1", 1.0),
                ("mix", "attention.output.dense", "", own["layer_scale1.lambda1"]),
                ("widen", "mlp.fc1", "norm2", 1.0),
                ("narrow", "mlp.fc2", "", own["layer_scale2.lambda1"]),
            ):
                kernel, bias = own[f"{theirs}.weight"].T, own[f"{theirs}.bias"]
                if norm:
                    kernel, bias = own[f"{norm}.weight"][:, None] * kernel, own[f"{norm}.bias"] @ kernel + bias
                folded += [(f"{layer}/{name}/kernel", kernel * gain), (f"{layer}/{name}/bias", bias * gain)]
        return folded

    def tokens(self, images: tf.Tensor, dtype: str = "float32") -> list[tf.Tensor]:
        """Each layer's tokens [batch, 1 + patches, width] after the final norm; the class token is first."""
        frozen, side, count = self._frozen, self._grid * self._patch, 1 + self._grid**2
        if images.shape[1] != side:
            shrinks = images.shape[1] > side
            images = tf.image.resize(images, (side, side), "bicubic", antialias=shrinks)
        x = tf.nn.conv2d((images - _IMAGENET_MEAN) / _IMAGENET_STDDEV, frozen["patches"], self._patch, "VALID")
        x = tf.reshape(x, [-1, count - 1, self._width]) + frozen["positions"]
        x = tf.reshape(tf.concat([tf.tile(frozen["class_token"], [tf.shape(x)[0], 1, 1]), x], 1), [-1, self._width])

        def normalised(x: tf.Tensor) -> tf.Tensor:
            centred = x - tf.reduce_mean(x, -1, keepdims=True)
            return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + self._epsilon)

        def dense(x: tf.Tensor, name: str) -> tf.Tensor:
            return tf.nn.bias_add(x @ tf.cast(frozen[f"{name}/kernel"], dtype), tf.cast(frozen[f"{name}/bias"], dtype))

        def by_head(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(x, [-1, count, self._heads, self._width // self._heads]), [0, 2, 1, 3])

        layers, h = [], normalised(x)
        for layer in range(self._depth):
            q, k, v = (by_head(dense(tf.cast(h, dtype), f"{layer}/{name}")) for name in ("query", "key", "value"))
            attended = tf.transpose(tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v, [0, 2, 1, 3])
            x += tf.cast(dense(tf.reshape(attended, [-1, self._width]), f"{layer}/mix"), tf.float32)
            hidden = tf.nn.gelu(dense(tf.cast(normalised(x), dtype), f"{layer}/widen"))
            x += tf.cast(dense(hidden, f"{layer}/narrow"), tf.float32)
            h = normalised(x)
            layers.append(tf.reshape(h, [-1, count, self._width]) * frozen["scale"] + frozen["shift"])
        return layers

    def call(self, images: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """The last class tokens say what is shown, and earlier layers' patches its colours and textures."""
        layers = self.tokens(tf.broadcast_to(images, [tf.shape(images)[0], *images.shape[1:3], 3]), context.dtype)
        parts = [each[:, 0] for each in layers[-CLASS_TOKENS:]] + [
            tf.reduce_mean(each[:, 1:], 1) for each in layers[::-2]
        ]
        return tf.concat([tf.math.l2_normalize(part, -1) for part in parts], 1)

    def get_config(self) -> dict[str, Any]:
        return {"source": self.source, "side": self.side}
