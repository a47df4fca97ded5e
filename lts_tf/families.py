"""The architectures, as lists of blocks: the five of the authors' code, and `compact`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras

from continual_tf.data.layout import Layout
from continual_tf.errors import UserError
from continual_tf.nn.layers import Block, halvings

Shape = tuple[int, int, int]
Encoding = Callable[[int], list[Block]]  # From the number of outputs.
Decoding = Callable[[tuple[int, ...]], list[Block]]  # From the widths of the input's parts.


@dataclass(frozen=True)
class Family:
    noise: int
    latents: int
    generator: Decoding
    decoder: Decoding
    critic: Encoding
    latent_encoder: Encoding
    domain_encoder: Encoding
    class_encoder: Encoding
    low: float  # Black, to the networks; white is 1.
    critic_sign: int = -1  # Most of the authors' scripts score real images low.
    gaussian_noise: bool = False
    condition_scale: float = 1.0
    domain_reads_z: bool = False
    prior_from_labels: bool = False  # And not from the domain encoder's guess.
    adversary: bool = False
    replay_size: int = 59_968


def _authors(kind: str, width: int, window: int = 1, stride: int = 1, **options: Any) -> Block:
    initializer = keras.initializers.TruncatedNormal if kind == "conv" else keras.initializers.RandomNormal
    return Block(kind, width, window, stride, initializer=initializer(stddev=0.02), **options)


_RELU: dict[str, Any] = {"norm": "full", "activation": "relu"}
_LEAKY: dict[str, Any] = {"norm": "full", "activation": "leaky"}


def _gen28(shape: Shape, parts: tuple[int, ...]) -> list[Block]:
    size, half, quarter = halvings(shape[0], 2)
    return [
        _authors("dense", 1024, parts=parts, **_RELU),
        _authors("dense", quarter * quarter * 128, **_RELU),
        _authors("transpose", 64, 4, 2, size=half, grid=(quarter, quarter, 128), **_RELU),
        _authors("transpose", shape[2], 4, 2, size=size, activation="sigmoid"),
    ]


def _stem_generator(shape: Shape, doublings: int, parts: tuple[int, ...]) -> list[Block]:
    """Gen32 with two doublings, Gen64 with three."""
    start, *sides = reversed(halvings(shape[0], doublings))
    blocks = [_authors("dense", start * start * 256, parts=parts, reshape=(start, start, 256), **_RELU)]
    for side in sides[:2]:
        blocks += [_authors("transpose", 256, 3, 2, size=side, **_RELU), _authors("transpose", 256, 3, **_RELU)]
    blocks += [_authors("transpose", 128, 3, 2, size=side, **_RELU) for side in sides[2:]]
    return [*blocks, _authors("transpose", shape[2], 3, activation="tanh")]


def _trunk_a(outputs: int, neck: bool = True) -> list[Block]:
    trunk = [_authors("conv", 64, 4, 2, activation="leaky"), _authors("conv", 128, 4, 2, **_LEAKY)]
    return [*trunk, _authors("dense", 1024, **_LEAKY), *_head(outputs, neck)]


def _trunk_b(outputs: int, first_norm: str | None = "shift", neck: bool = False) -> list[Block]:
    trunk = [_authors("conv", 64, 3, 2, norm=first_norm, activation="leaky")]
    trunk += [_authors("conv", width, 3, 2, **_LEAKY) for width in (128, 256, 512)]
    return [*trunk, _authors("dense", 1024, activation="leaky"), *_head(outputs, neck)]


def _head(outputs: int, neck: bool) -> list[Block]:
    return [_authors("dense", 64, **_LEAKY)] * neck + [_authors("dense", outputs)]


def _cnn(outputs: int) -> list[Block]:
    shared: dict[str, Any] = {"norm": "shift", "activation": "relu", "use_bias": False}
    convolutions = [Block("conv", width, 5, pool="max", **shared) for width in (32, 64)]
    return [*convolutions, Block("dense", 1024, dropout=0.5, **shared), Block("dense", outputs)]


def mlp(outputs: int) -> list[Block]:
    """Reads z: U32's domain encoder, and the adversary of Eq. 24."""
    return [
        Block("dense", 500, activation="tanh", initializer="he_normal"),
        Block("dense", outputs, initializer="he_normal"),
    ]


def _pyramid(size: int, width: int) -> tuple[list[int], list[int]]:
    """The sides from the image's down to 7 or less, and the channels at each side but the image's."""
    levels = max(2, math.ceil(math.log2(size / 7)))
    # Larger images start narrower, which keeps the cost of a step near that at 32 pixels.
    return halvings(size, levels), [
        max(1, int(width * min(4, 2 ** (level - max(0, levels - 3))))) for level in range(levels)
    ]


def _compact_generator(shape: Shape, width: int, activation: str, parts: tuple[int, ...]) -> list[Block]:
    sides, widths = _pyramid(shape[0], width)
    shared: dict[str, Any] = {"norm": "full", "activation": activation}
    grid = (sides[-1], sides[-1], widths[-1])
    blocks = [Block("dense", math.prod(grid), parts=parts, reshape=grid, **shared)]
    blocks += [Block("transpose", widths[i - 1], 4, 2, size=sides[i], **shared) for i in range(len(widths) - 1, 0, -1)]
    return [*blocks, Block("transpose", shape[2], 4, 2, size=shape[0], activation="tanh")]


def _compact_encoder(size: int, width: int, norm: str | None, outputs: int) -> list[Block]:
    blocks = [Block("conv", each, 4, 2, norm=norm, activation="leaky") for each in _pyramid(size, width)[1]]
    return [*blocks, Block("dense", outputs)]


def _compact_classifier(size: int, spec: tuple[str, ...], outputs: int) -> list[Block]:
    small = size < 32
    spec = spec or (("16", "p", "32", "p", "64", "64") if small else ("16", "32", "p", "64", "p", "64", "128"))
    blocks: list[Block] = []
    for item, following in zip(spec, [*spec[1:], "end"], strict=True):
        if item != "p":
            stride = 2 if size > 40 else 1
            size //= stride
            pool = {"p": "early", "end": None if small else "average"}.get(following)
            blocks.append(
                Block("conv", int(item), 3, stride, pool=pool, dropout=0.2 * (small and following == "end"), **_RELU)
            )
    return [*blocks, Block("dense", outputs)]


def _perceptron(outputs: int) -> list[Any]:
    """Buzzega et al.'s, which reads pixels in [0, 1]."""
    hidden = [Block("dense", 100, activation="relu") for _ in range(2)]
    return [keras.layers.Rescaling(0.5, 0.5), *hidden, Block("dense", outputs)]


def family_of(config: Any, layout: Layout) -> Family:
    """`config` has `NetworkSettings`."""
    name, shape, size = config.family_name(layout), layout.shape, layout.size
    if name == "S28" and config.mixed_ranges:
        raise UserError("--mixed_ranges needs networks that end in tanh, and S28's do not.")
    partial = functools.partial
    gen28, gen32, gen64 = (
        partial(_gen28, shape),
        partial(_stem_generator, shape, 2),
        partial(_stem_generator, shape, 3),
    )
    wide_b, unit = partial(_trunk_b, first_norm=None), -1.0 if config.mixed_ranges else 0.0
    families = {
        "S28": Family(32, 32, gen28, gen28, partial(_trunk_a, neck=False), _trunk_a, _trunk_a, _cnn, low=0.0),
        "S32": Family(100, 100, gen32, gen32, _trunk_b, _trunk_b, _cnn, _cnn, low=unit, adversary=True),
        "S32b": Family(100, 100, gen32, gen32, _trunk_b, _trunk_a, _trunk_a, _cnn, low=unit),
        "U32": Family(
            100, 100, gen32, gen32, _trunk_b, _trunk_b, mlp, _cnn, low=-1.0, domain_reads_z=True, prior_from_labels=True
        ),
        "U64": Family(
            100,
            256,
            gen64,
            gen64,
            wide_b,
            wide_b,
            partial(wide_b, neck=True),
            _cnn,
            low=-1.0,
            critic_sign=1,
            replay_size=49_984,
        ),
        "compact": Family(
            noise=64,
            latents=32 if math.prod(shape) < 2000 else 128,
            generator=partial(_compact_generator, shape, config.teacher_width, "relu"),
            decoder=partial(_compact_generator, shape, config.vae_width, "leaky"),
            critic=partial(_compact_encoder, size, config.teacher_width, None),
            latent_encoder=partial(_compact_encoder, size, config.vae_width, "full"),
            domain_encoder=partial(_compact_encoder, size, 16, "full"),
            class_encoder=partial(_compact_classifier, size, config.classifier),
            low=-1.0,
            critic_sign=1,
            gaussian_noise=True,
            condition_scale=4.0,
            prior_from_labels=True,
        ),
    }
    return (families | {"perceptron": replace(families["compact"], class_encoder=_perceptron)})[name]
