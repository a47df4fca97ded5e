"""Works with any Keras model: runs it within a step, names its weights, and copies them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import INFERENCE, Context


def forward(network: keras.Layer, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
    """`network(x)` in the mode that `context` asks for, as float32.

    Our own layers take the context itself. Any other is called with `training=`, and its dropout and its
    moving statistics are made to follow the context, so that a run that resumes stays exact.
    """
    if getattr(network, "takes_context", False):
        return network(x, context=context)
    if not context.stochastic:
        return tf.cast(network(x, training=False), tf.float32)
    weights = {id(weight) for weight in network.weights}
    seeds = [variable for variable in network.variables if id(variable) not in weights]
    held = network.non_trainable_weights if context.statistics_rate is None else []
    before, results = [tf.identity(weight) for weight in held], []
    for group, rows in enumerate(tf.split(x, context.groups) if context.groups > 1 else [x]):
        for index, seed in enumerate(seeds):
            drawn = context.noise.uniform(f"seed {group} {index}", seed.shape) * 2**30
            ops.assign(seed, tf.cast(tf.cast(drawn, tf.int32), seed.dtype))
        results.append(network(rows, training=True))
    for weight, value in zip(held, before, strict=True):
        ops.assign(weight, value)
    return tf.cast(tf.concat(results, 0), tf.float32)


def named(thing: Any, prefix: str = "") -> dict[str, ops.Variable]:
    """Every variable in `thing`, under the name that it has in checkpoints: the path of attributes that leads to it.

    `thing` is a Keras model or layer, a variable, an optimiser, a dictionary or list of those, or an object
    whose public attributes are. A layer's only list needs no name in the path.
    """
    if isinstance(thing, keras.Variable | tf.Variable):
        return {prefix: thing}
    if hasattr(thing, "named"):
        return dict(thing.named(prefix))
    found: dict[str, ops.Variable] = {}
    for key, part in _parts(thing):
        found |= named(part, f"{prefix}/{key}".strip("/"))
    if not isinstance(thing, keras.Layer):
        return found
    # What attributes do not reach: the layer's own weights, and all those of a functional model.
    reached, counts, own = {id(variable) for variable in found.values()}, Counter[str](), {}
    for weight in thing.weights:
        if id(weight) not in reached:
            suffix = f"_{counts[weight.name]}" if counts[weight.name] else ""
            own[f"{prefix}/{weight.name}{suffix}".strip("/")] = weight
            counts[weight.name] += 1
    return own | found


def _parts(thing: Any) -> Iterator[tuple[object, Any]]:
    if isinstance(thing, Mapping | list | tuple):
        items = thing.items() if isinstance(thing, Mapping) else enumerate(thing)
        yield from ((key, value) for key, value in items if _holds_state(value))
        return
    public = {key: value for key, value in vars(thing).items() if not key.startswith("_") and _holds_state(value)}
    if isinstance(thing, keras.Layer):
        public = {key: v for key, v in public.items() if any(isinstance(each, keras.Layer) for each in _flat(v))}
        if len(public) == 1 and isinstance(only := next(iter(public.values())), list):
            public = {"": only}
    yield from public.items()


def _holds_state(value: Any) -> bool:
    return any(
        isinstance(each, keras.Layer | keras.Variable | tf.Variable) or hasattr(each, "named") for each in _flat(value)
    )


def _flat(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [leaf for each in (value.values() if isinstance(value, Mapping) else value) for leaf in _flat(each)]
    return [value]


def trainable(thing: Any) -> tuple[list[str], list[tf.Variable]]:
    """The names of the trainable variables in `thing`, and the variables as a tape knows them."""
    found = {name: variable for name, variable in named(thing).items() if variable.trainable}
    return list(found), [each.value if isinstance(each, keras.Variable) else each for each in found.values()]


def layers_in(network: keras.Layer) -> list[keras.Layer]:
    """At any depth."""
    return list(network._flatten_layers(include_self=False))


def parameter_count(network: keras.Layer) -> int:
    return sum(math.prod(weight.shape) for weight in network.trainable_weights)


def copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    for theirs, mine in zip(source.weights, target.weights, strict=True):
        if mine is not theirs:
            mine.assign(theirs.numpy())


class Composite(keras.Model):
    """A model made of other models and plain values, which become its attributes. It saves and loads as `.keras`."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(autocast=False, dtype="float32")
        self._part_names = tuple(parts)
        for name, part in parts.items():
            setattr(self, name, part)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in self._part_names}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(part) for name, part in config.items()})
