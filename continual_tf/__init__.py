"""What both papers need: data, the task loop, the run folder, metrics and reports."""

from continual_tf.data.memory import Task
from continual_tf.errors import UserError
from continual_tf.program import Method
from continual_tf.settings.declare import Part, Settings, setting

__all__ = ["Method", "Part", "Settings", "Task", "UserError", "setting"]
