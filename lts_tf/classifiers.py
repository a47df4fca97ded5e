"""Learners that are a class encoder alone, with no teacher and no VAE."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from continual_tf import ops
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.evaluation.classification import Answers
from continual_tf.learner import Phase, Scores, Signature, Tensors
from continual_tf.nn import models
from lts_tf import losses
from lts_tf.base import GrowingLearner
from lts_tf.class_encoders.base import ClassEncoder
from lts_tf.networks import class_outputs


class ClassifierLearner(GrowingLearner[Any]):
    metric = "accuracy"
    class_encoder: ClassEncoder

    def create(self) -> None:
        self.outputs = class_outputs(self.layout, self.task)
        self.class_encoder.build(self.outputs)

    def variables(self) -> dict[str, ops.Variable]:
        return models.named(self.class_encoder.network, "student/class_encoder") | self.class_encoder.variables()

    def parameter_counts(self) -> dict[str, int]:
        return {"class_encoder": self.class_encoder.parameter_count()}

    def check(self) -> None:
        self.class_encoder.check()

    def start_task(self) -> None:
        self.class_encoder.start_task()

    def end_task(self, train: Split) -> None:
        self.class_encoder.end_task(train)

    def test_answers(self, test: Split, outputs: Sequence[int]) -> Answers:
        return self.class_encoder.test_answers(test, outputs)

    def judge(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.class_encoder.judge(ops.to_float(images, self.low))

    def watch(self, task: int, test: Split) -> float:
        return self.accuracy(test)

    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        return self.evaluate_classes(tests)

    def signatures(self) -> dict[str, Signature]:
        def classify(inputs: Tensors) -> Tensors:
            logits = models.forward(self.class_encoder.network, ops.to_float(inputs["images"], self.low))
            return {"probabilities": tf.nn.softmax(losses.only_first(logits, len(self.class_names())))}

        return {"classify": Signature(classify, {"images": self.images_spec()})}


class AnalyticLearner(ClassifierLearner):
    """Frozen features under a head that is solved in closed form. It is not generative replay: nothing is replayed."""

    low = 0.0

    def __init__(self, config: Any, layout: Layout) -> None:
        super().__init__(config, layout)
        self.class_encoder = config.part("features")(self)

    def steps(self, task: int) -> dict[str, int]:
        return self.class_encoder.steps(task)

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        return self.class_encoder.phases(train)
