"""Your own replay, which trusts only clear drawings: python own_replay.py --replay=clear --least_confidence=0.5"""

import tensorflow as tf

import lts_tf
from continual_tf import Part, setting
from lts_tf.cli import main
from lts_tf.replays.drawn import FreshReplay
from lts_tf.settings import DrawnReplaySettings


class ClearSettings(DrawnReplaySettings):
    """Clear drawings (--replay=clear)"""

    least_confidence: float = setting(0.9, "A drawing that the student is less sure of gets no label.", high=1)


class ClearReplay(FreshReplay):
    def draw(self, count, context, for_student=False):
        lesson = super().draw(count, context, for_student)
        is_clear = tf.reduce_max(lesson.targets, 1, keepdims=True) >= self.config.least_confidence
        return lesson._replace(targets=tf.where(is_clear | (not for_student), lesson.targets, 0.0))


lts_tf.REPLAYS["clear"] = Part(ClearReplay, ClearSettings)
main()
