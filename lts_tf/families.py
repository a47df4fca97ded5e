"""The architectures, as lists of blocks: the five of the authors' code, and our `compact` and `spectral`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from continual_tf.data.layout import Layout
from continual_tf.errors import UserError
from continual_tf.nn.layers import Block, halvings
from continual_tf.nn.spectrum import COLOUR, JUDGE, WHITEN
from lts_tf.settings import OUR_FAMILIES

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


def _pyramid(size: int, width: int, least: int) -> tuple[list[int], list[int]]:
    """The sides from the image's down to 7 or less, and the channels at each side but the image's."""
    levels = max(2, math.ceil(math.log2(size / 7)))
    # Larger images start narrower, which keeps the cost of a step near that at 32 pixels.
    return halvings(size, levels), [
        max(least, int(width * min(4, 2 ** (level - max(0, levels - 3))))) for level in range(levels)
    ]


def _least(width: int, power: float) -> int:
    """In `spectral`, layers have 16 channels where they can, since a CPU takes longer over 8."""
    return min(16, 2 * width) if power else 1


def _compact_generator(
    shape: Shape, width: int, hidden: dict[str, Any], power: float, parts: tuple[int, ...]
) -> list[Block]:
    sides, widths = _pyramid(shape[0], width, _least(width, power))
    grid = (sides[-1], sides[-1], widths[-1])
    doubling = functools.partial(Block, "transpose", window=4, stride=2, spectral_power=power)
    return [
        Block("dense", math.prod(grid), parts=parts, reshape=grid, **hidden),
        *(doubling(widths[level - 1], size=sides[level], **hidden) for level in range(len(widths) - 1, 0, -1)),
        doubling(shape[2], size=shape[0], activation="tanh"),
    ]


def _compact_encoder(size: int, width: int, norm: str | None, power: float, outputs: int) -> list[Block]:
    blocks = [
        Block("conv", each, 4, 2, norm=norm, activation="leaky", spectral_power=0.0 if level else power)
        for level, each in enumerate(_pyramid(size, width, _least(width, power))[1])
    ]
    return [*blocks, Block("dense", outputs)]


def _spectral_classifier(shape: Shape, width: int, spec: tuple[str, ...], outputs: int) -> list[Block]:
    """From 32 pixels, its first layer halves the image at once, which leaves the time to wider layers."""
    size, power = shape[0], WHITEN if shape[2] > 1 else 0.0  # On digits, whitening magnifies the teacher's flaws.
    if spec:
        return _compact_classifier(size, spec, outputs, power=power)
    if size < 32:
        spec = tuple(map(str, (width, "p", 2 * width, "p", 3 * width)))
        *convolutions, last = _compact_classifier(size, spec, outputs, power=power)
        return [*convolutions, Block("dense", 6 * width, **_RELU), last]
    spec = tuple(map(str, (4 * width, "p", 4 * width, 8 * width, "p", 8 * width)))
    return [Block("conv", 2 * width, 4, 2, spectral_power=power, **_RELU), *_compact_classifier(size, spec, outputs)]


def _compact_classifier(
    size: int, spec: tuple[str, ...], outputs: int, power: float = 0.0, dropout: float = 0.0
) -> list[Block]:
    small = size < 32
    spec = spec or (("16", "p", "32", "p", "64", "64") if small else ("16", "32", "p", "64", "p", "64", "128"))
    blocks: list[Block] = []
    for item, following in zip(spec, [*spec[1:], "end"], strict=True):
        if item != "p":
            stride = 2 if size > 40 else 1
            size //= stride
            pool = {"p": "early", "end": None if small else "average"}.get(following)
            dropped, shaping = dropout * (small and following == "end"), 0.0 if blocks else power
            blocks.append(
                Block("conv", int(item), 3, stride, pool=pool, dropout=dropped, spectral_power=shaping, **_RELU)
            )
    return [*blocks, Block("dense", outputs)]


def _perceptron(outputs: int) -> list[Any]:
    """Buzzega et al.'s, which reads pixels in [0, 1]."""
    hidden = [Block("dense", 100, activation="relu") for _ in range(2)]
    return [keras.layers.Rescaling(0.5, 0.5), *hidden, Block("dense", outputs)]


def _our_family(name: str, config: Any, layout: Layout) -> Family:
    partial, shape, size, is_spectral = functools.partial, layout.shape, layout.size, name == "spectral"
    reading, drawing = (WHITEN, COLOUR) if is_spectral else (0.0, 0.0)
    classifiers: dict[str, Encoding] = {
        "compact": partial(_compact_classifier, size, config.classifier, dropout=0.2),
        "spectral": partial(_spectral_classifier, shape, config.classifier_width, config.classifier),
        "perceptron": _perceptron,
    }
    return Family(
        noise=64,
        latents=32 if math.prod(shape) < 2000 else 128,
        generator=partial(_compact_generator, shape, config.teacher_width, _RELU, drawing),
        decoder=partial(_compact_generator, shape, config.vae_width, _LEAKY, 0.0),
        critic=partial(_compact_encoder, size, config.teacher_width, None, JUDGE if is_spectral else 0.0),
        latent_encoder=partial(_compact_encoder, size, config.vae_width, "full", 0.0),
        domain_encoder=partial(_compact_encoder, size, 8 if is_spectral else 16, "full", reading),
        class_encoder=classifiers[name],
        low=-1.0,
        critic_sign=1,
        gaussian_noise=True,
        condition_scale=4.0,
        prior_from_labels=True,
    )


def family_of(config: Any, layout: Layout) -> Family:
    """`config` has `NetworkSettings`."""
    name, shape = config.family_name(layout), layout.shape
    if name in OUR_FAMILIES:
        return _our_family(name, config, layout)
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
    }
    return families[name]
