"""Your own loss, with its own flag: python own_loss.py --method=focal --gamma=1"""

import tensorflow as tf

import lts_tf
from continual_tf import Method, setting
from lts_tf.cli import main
from lts_tf.learner import LtsLearner


class FocalConfig(lts_tf.LtsConfig):
    """Focal loss (--method=focal)"""

    gamma: float = setting(2.0, "How much less an easy image counts.", high=10)


class FocalLearner(LtsLearner):
    def class_loss(self, lesson, logits):
        log_p = tf.nn.log_softmax(logits)
        each = -tf.reduce_sum(lesson.targets * (1.001 - tf.exp(log_p)) ** self.config.gamma * log_p, 1)
        return tf.reduce_mean(each)


lts_tf.PROGRAM.methods["focal"] = Method(FocalLearner, {"features": "none"}, FocalConfig)
main()
