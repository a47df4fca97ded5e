"""DER++ (Buzzega et al., 2020): stored images are held both to their labels and to the logits that they once had."""

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.learner import Tensors
from lts_tf.er import ErLearner
from lts_tf.lesson import Lesson


class DerppLearner(ErLearner):
    def create(self) -> None:
        super().create()
        self.logits = tf.Variable(tf.zeros([self.config.buffer_size, self.outputs]), trainable=False)

    def variables(self) -> dict[str, ops.Variable]:
        return super().variables() | {"replay/logits": self.logits}

    def step(self, batch: Tensors, context: Context) -> Tensors:
        config, buffer, new = self.config, self.replay, Lesson.of(batch, self.low, self.outputs)
        places = [buffer.choose(new.x.shape[0], context.noise.fork(use)) for use in ("logits", "labels")]
        for_logits, for_labels = (buffer.read(each, new) for each in places)
        x = ops.random_shift(new.joined(for_logits, for_labels).x, self.class_encoder.shift, context.noise)
        stored = tf.gather(self.logits, places[0])  # 0 where the buffer is empty, or the output came later.
        with tf.GradientTape() as tape:
            now, again, labelled = tf.unstack(
                tf.reshape(self.class_encoder.logits(x, context), [-1, 3, self.outputs]), 3, 1
            )
            logged = {
                "class": self.class_loss(new, now),
                "logits": tf.reduce_mean(tf.where(stored != 0, tf.square(again - stored), 0.0)),
                "labels": self.class_loss(for_labels, labelled),
            }
            loss = logged["class"] + config.logit_weight * logged["logits"] + config.label_weight * logged["labels"]
        self.class_encoder.minimize(tape, loss, context)
        buffer.offer(new, context.noise, (self.logits, now))
        return logged
