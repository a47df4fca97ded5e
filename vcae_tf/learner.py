"""A VAE for each task around a shared decoder (`none`), and the Bayesian update of VCAE and VCL."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.batches import Batches
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.evaluation.probe import STEPS as PROBE_STEPS
from continual_tf.evaluation.probe import Probe
from continual_tf.learner import Learner, Phase, Scores, Signature, Tensors, mean_scores, scoring_function
from continual_tf.optimizers import Adam, schedule_factor
from vcae_tf import export, losses
from vcae_tf.config import VcaeConfig
from vcae_tf.networks import Networks
from vcae_tf.priors import Prior
from vcae_tf.vae import Vae

THOROUGH_SAMPLES = 5000


class VaeLearner(Learner[VcaeConfig]):
    """Nothing protects the shared decoder. Subclasses add a `penalty` that does."""

    metric = "log_likelihood"
    bayesian = False

    def __init__(self, config: VcaeConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.networks = Networks(config, layout.shape, self.bayesian)
        self.vaes: list[Vae] = []
        self._scorers: dict[tuple[int, int], Callable[..., Tensors]] = {}
        self._probe: Probe | None = None

    def build(self) -> None:
        networks = self.networks
        if not self.vaes:
            self.shared = networks.shared()
            self.build_penalty()
        while len(self.vaes) <= self.task:
            prior = Prior(networks.latents, self.config.prior_flow)
            self.vaes.append(Vae(networks.encoder(), networks.head(), prior, self.shared, networks.logistic))
        self.own_adam = Adam(self.vaes[-1].own_weights(self.task), decay=self.config.weight_decay)
        self.shared_adam = Adam(self.shared.named("shared"))

    def build_penalty(self) -> None:
        """Creates what `penalty` needs."""

    def penalty(self) -> tf.Tensor:
        """Added to the mean negative bound."""
        return tf.zeros([])

    def variables(self) -> dict[str, ops.Variable]:
        state = self.shared.named("shared") | self.own_adam.named("own_adam") | self.shared_adam.named("shared_adam")
        for task in range(self.task + 1):
            state |= self.vaes[task].own_weights(task)
        return state

    def parameter_counts(self) -> dict[str, int]:
        flows = [coupling.parameter_count() for vae in self.vaes for coupling in vae.prior.couplings]
        return {
            "encoders": sum(vae.encoder.parameter_count() for vae in self.vaes),
            "heads": sum(vae.head.parameter_count() for vae in self.vaes),
            "shared": self.shared.parameter_count(),
        } | ({"priors": sum(flows)} if flows else {})

    @property
    def train_size(self) -> int:
        return self.layout.tasks[self.task].train_size

    def steps(self, task: int) -> dict[str, int]:
        per_epoch = max(1, self.layout.tasks[task].train_size // self.config.batch_size)
        return {"vae": self.config.capped(max((self.config.epochs or 1) * per_epoch, self.config.min_steps))}

    def start_task(self) -> None:
        if self.config.warm_start and self.task:
            previous, current = self.vaes[-2:]
            current.encoder.copy_from(previous.encoder)
            current.head.copy_from(previous.head)

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        yield Phase("vae", Batches(train, self.config.batch_size, self.seed("batches")), self.step, watched=False)

    def step(self, batch: Tensors, context: Context) -> Tensors:
        config, x = self.config, ops.to_float(batch["images"])
        if config.shift:  # Fewer images move as the task goes on, and none in its last third.
            moved = context.noise.uniform("moved", [x.shape[0], 1, 1, 1]) > 1.5 * context.progress
            x = tf.where(moved, ops.random_shift(x, config.shift, context.noise), x)
        with tf.GradientTape() as tape:
            bound, kl = self.vaes[self.task].bound(
                x,
                context,
                config.draws,
                together=self.networks.local_noise or not self.bayesian,
                weighted=config.importance_weighted,
                path_gradient=config.path_gradient,
            )
            penalty = self.penalty()
            loss = losses.continual_loss(bound, penalty)
        own, shared = tape.gradient(loss, [self.own_adam.weights, self.shared_adam.weights])
        rate = config.learning_rate * schedule_factor(config.schedule, context.progress)
        self.own_adam.apply(own, rate)
        self.update_shared(shared, rate)
        return {"loss": loss, "bound": tf.reduce_mean(bound), "latent_kl": tf.reduce_mean(kl), "penalty": penalty}

    def update_shared(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor | float) -> None:
        self.shared_adam.apply(gradients, rate)

    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        scores = {}
        for task, test in enumerate(tests[: self.task + 1]):
            if test is not None:
                scores[task] = {self.metric: self._log_likelihood(task, test, self.config.likelihood_samples)}
                if thorough:
                    scores[task][f"{self.metric}_{THOROUGH_SAMPLES}"] = self._log_likelihood(
                        task, test, THOROUGH_SAMPLES
                    )
                if len(tests) > 1:
                    scores[task]["classifier_uncertainty"] = self._uncertainty(task, tests)
        return scores

    def _log_likelihood(self, task: int, test: Split, samples: int) -> float:
        """Each task's function is traced once, and sees the same noise after every task."""
        if (task, samples) not in self._scorers:
            score = functools.partial(_score, self.vaes[task], samples)
            self._scorers[task, samples] = scoring_function(score, self.images_spec())
        chunk = max(2, 32 * 784 // self.layout.size**2)
        return mean_scores(self._scorers[task, samples], test, chunk, self.config.seed)[self.metric]

    def _uncertainty(self, task: int, tests: Sequence[Split | None]) -> float:
        """How unsure a classifier of the tasks is about 1,000 samples, 100 for each draw of the weights."""
        self._probe = self._probe or Probe.of_tasks(tests, self.config.capped(PROBE_STEPS))
        contexts = [Context(Noise((self.config.seed, draw)), stochastic=True) for draw in range(self.config.capped(10))]
        samples = [self.vaes[task].generate(c.noise.normal("z", [100, self.networks.latents]), c) for c in contexts]
        _, probabilities = self._probe(np.concatenate([ops.to_uint8(x) for x in samples]))
        return float(losses.classifier_uncertainty(probabilities, task))

    def signatures(self) -> dict[str, Signature]:
        return export.signatures(self.vaes, self.images_spec(), self.networks.latents, self.config.likelihood_samples)


def _score(vae: Vae, samples: int, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Tensors:
    return {"log_likelihood": vae.log_marginal(ops.to_float(images), Noise(seed), samples)}


class BayesianLearner(VaeLearner):
    """VCAE and VCL: the shared decoder's posterior after one task is its prior for the next (Eq. 5)."""

    bayesian = True

    def start_task(self) -> None:
        super().start_task()
        if self.task:
            for layer in self.shared.bayesian_layers():
                layer.posterior_to_prior()

    def penalty(self) -> tf.Tensor:
        return tf.add_n([layer.kl_divergence() for layer in self.shared.bayesian_layers()]) / self.train_size
