"""Deterministic decoders held by a quadratic penalty, as in the baselines of VCL's code."""

from collections.abc import Sequence

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise, mean_over_replicas
from continual_tf.data.split import Split
from continual_tf.nn.consolidation import Anchor, fisher
from vcae_tf.config import AnchoredConfig
from vcae_tf.learner import VaeLearner

FISHER_IMAGES = 50


class AnchoredLearner(VaeLearner):
    config: AnchoredConfig

    def build_penalty(self) -> None:
        self.anchor = Anchor({"shared": self.shared})

    def variables(self) -> dict[str, ops.Variable]:
        return super().variables() | self.anchor.named("anchor")


class EwcLearner(AnchoredLearner):
    """Elastic weight consolidation (Kirkpatrick et al., 2017): a quadratic around each task's weights."""

    recentre = False

    def penalty(self) -> tf.Tensor:
        return self.config.strength * self.anchor.penalty() / self.train_size

    def end_task(self, train: Split) -> None:
        def bound(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return self.vaes[self.task].bound(ops.to_float(image[None]), Context(Noise(seed)))[0]

        seed = self.seed("fisher")
        images = train.sample(FISHER_IMAGES, seed).images()
        examples = [(tf.constant(image), tf.constant([seed, index])) for index, image in enumerate(images)]
        information = fisher(bound, examples, self.anchor.weights)
        self.anchor.add([self.train_size * each for each in information], recentre=self.recentre)


class LaplaceLearner(EwcLearner):
    """Laplace propagation (Smola et al., 2003): all tasks' curvature, around the latest weights."""

    recentre = True


class SiLearner(AnchoredLearner):
    """Synaptic intelligence (Zenke et al., 2017): a weight matters as much as it raised the bound."""

    def build_penalty(self) -> None:
        super().build_penalty()
        self._credit = self.anchor.new_slots()

    def variables(self) -> dict[str, ops.Variable]:
        return super().variables() | self.anchor.name_slots("credit", self._credit)

    def penalty(self) -> tf.Tensor:
        return self.config.strength * self.anchor.penalty()

    def start_task(self) -> None:
        super().start_task()
        for weight, centre, credit in zip(self.anchor.weights, self.anchor.centre, self._credit, strict=True):
            centre.assign(weight.numpy())
            credit.assign(tf.zeros(credit.shape))

    def update_shared(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor | float) -> None:
        anchor = self.anchor
        before = [tf.identity(weight) for weight in anchor.weights]
        super().update_shared(gradients, rate)
        for index, gradient in enumerate(mean_over_replicas(list(gradients))):
            pull = self.config.strength * anchor.importance[index] * (before[index] - anchor.centre[index])
            # The loss's gradient is the penalty's pull less the bound's gradient.
            gain = (pull - gradient) * (anchor.weights[index] - before[index])
            ops.assign(self._credit[index], self._credit[index] + gain)

    def end_task(self, train: Split) -> None:
        terms = zip(self._credit, self.anchor.weights, self.anchor.centre, strict=True)
        # A negative importance would reward moving away without limit.
        importances = [tf.nn.relu(credit) / (tf.square(weight - start) + 1e-6) for credit, weight, start in terms]
        self.anchor.add(importances, recentre=True)
