"""Networks that the user makes: checks them, and describes them so that a stored run opens without their code."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from continual_tf.errors import UserError
from continual_tf.settings.declare import Maker


def made(role: str, make: Maker, shape: Sequence[int], outputs: int | Sequence[int]) -> keras.Model:
    model = make(tuple(shape), outputs)
    if not isinstance(model, keras.Model):
        raise UserError(f"{role} must return a keras.Model, not {type(model).__name__}.")
    if (found := _output_shape(model, shape)) != (wanted := _as_shape(outputs)):
        raise UserError(
            f"{role} was asked for outputs of shape {wanted} from inputs of {tuple(shape)}, and gives {found}."
        )
    return model


def rebuilt(role: str, stored: str, shape: Sequence[int], outputs: int | Sequence[int]) -> keras.Model:
    """From a `blueprint`. Keras refuses any that would run stored code."""
    try:
        model = keras.models.model_from_json(json.loads(stored)["model"])
        if _output_shape(model, shape) == _as_shape(outputs):
            return model
    except (ValueError, TypeError, KeyError):
        pass
    raise UserError(
        f"This run has a {role} of your own, which must grow or is not made of stock layers. "
        f"Give its function again, as {role}=make, to `train` or `load`."
    )


def blueprint(model: keras.Model) -> str:
    try:
        description = model.to_json()
    except (NotImplementedError, TypeError, ValueError):
        description = ""
    return json.dumps({"model": description, "layers": _outline(model)})


def is_alike(first: str, second: str) -> bool:
    return bool(json.loads(first)["layers"] == json.loads(second)["layers"])


def _outline(layer: keras.Layer) -> list[Any]:
    """The kinds and the plain options of the layers. Keras numbers their names anew in each process."""
    if isinstance(layer, keras.Model):
        return [_outline(each) for each in layer.layers]
    try:
        options = layer.get_config()
    except NotImplementedError:
        options = {}
    plain = {
        key: value for key, value in options.items() if isinstance(value, int | float | str | tuple) and key != "name"
    }
    return [type(layer).__name__, repr(plain)]


def _output_shape(model: keras.Model, shape: Sequence[int]) -> tuple[int, ...]:
    """Calling it also builds a model that has no `keras.Input`."""
    return tuple(model(tf.zeros([2, *shape]), training=False).shape[1:])


def _as_shape(outputs: int | Sequence[int]) -> tuple[int, ...]:
    return (outputs,) if isinstance(outputs, int) else tuple(outputs)
