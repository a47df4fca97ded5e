"""Experience replay (Chaudhry et al., 2019): each batch is joined by as many stored real images."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.data.batches import Batches
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.learner import Phase, Tensors
from continual_tf.nn import models
from lts_tf import losses
from lts_tf.base import phase_steps
from lts_tf.class_encoders.trained import TrainedEncoder
from lts_tf.classifiers import ClassifierLearner
from lts_tf.config import ErConfig
from lts_tf.families import family_of
from lts_tf.lesson import Lesson
from lts_tf.replays.buffer import Buffer


class ErLearner(ClassifierLearner):
    class_encoder: TrainedEncoder

    def __init__(self, config: ErConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.family = family_of(config, layout)
        self.low, self.class_encoder = self.family.low, TrainedEncoder(self)

    def create(self) -> None:
        super().create()
        self.replay = Buffer(self)

    def variables(self) -> dict[str, ops.Variable]:
        return super().variables() | models.named(self.replay, "replay")

    def check(self) -> None:
        Buffer.check(self.config)

    def steps(self, task: int) -> dict[str, int]:
        return {"student": phase_steps(self.config, self.layout, "student", task, self.layout.tasks[task].train_size)}

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        yield Phase("student", Batches(train, self.config.batch_size, self.seed("student batches")), self.step)

    def step(self, batch: Tensors, context: Context) -> Tensors:
        new = Lesson.of(batch, self.low, self.outputs)
        old = self.replay.read(self.replay.choose(new.x.shape[0], context.noise), new)
        _, logged = self.class_encoder.learn(new.joined(old), context)
        self.replay.offer(new, context.noise)
        return logged

    def reminders(self, count: int) -> Iterator[tf.Tensor]:
        yield ops.to_float(self.replay.images.numpy()[: min(count, int(self.replay.offered.numpy()))], self.low)

    def class_loss(self, lesson: Lesson, logits: tf.Tensor) -> tf.Tensor:
        each = losses.labelled_cross_entropy(self.config.cross_entropy, lesson.targets, logits)
        return tf.reduce_mean(
            lesson.task_weights(self.task) * each if self.config.balance_tasks and self.task else each
        )
