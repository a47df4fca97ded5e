"""What both papers need: data, the task loop, the run folder, metrics and reports."""

from continual_tf.errors import UserError

__all__ = ["UserError"]
