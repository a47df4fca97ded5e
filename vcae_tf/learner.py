"""A VAE for each task around a shared decoder (`none`), and the Bayesian update of VCAE and VCL."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.batches import Batches
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.errors import UserError
from continual_tf.evaluation import classification
from continual_tf.evaluation.probe import STEPS as PROBE_STEPS
from continual_tf.evaluation.probe import Probe
from continual_tf.learner import Learner, Phase, Scores, Signature, Tensors, mean_scores, scoring_function
from continual_tf.nn import models
from continual_tf.optimizers import Adam, schedule_factor
from vcae_tf import export, losses
from vcae_tf.config import BayesianConfig, VcaeConfig
from vcae_tf.layers import BayesianLayer
from vcae_tf.networks import Networks
from vcae_tf.priors import Prior
from vcae_tf.vae import Vae

THOROUGH_SAMPLES = 5000
LOGISTIC_CLIP = 100.0  # Of gradients. A pixel far from a narrow logistic makes a spike that throws the encoder off.


class VaeLearner(Learner[VcaeConfig]):
    """Nothing protects the shared decoder. Subclasses add a `penalty` that does."""

    metric = "log_likelihood"
    bayesian = False

    def __init__(self, config: VcaeConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.networks = Networks(config, layout.shape, self.bayesian)
        self.vaes: list[Vae] = []
        self._scorers: dict[tuple[int, int, bool], Callable[..., Tensors]] = {}
        self._probe: Probe | None = None

    def build(self) -> None:
        networks = self.networks
        if not self.vaes:
            self.shared = self.network("decoder", networks.middle, networks.outputs, networks.shared)
            self.build_penalty()
        while len(self.vaes) <= self.task:
            prior = Prior(networks.latents, self.config.prior_flow)
            encoder = self.network("encoder", self.layout.shape, 2 * networks.latents, networks.encoder)
            head = self.network("head", [networks.latents], networks.middle, networks.head)
            self.vaes.append(Vae(encoder, head, prior, self.shared, networks.logistic))
        clip = LOGISTIC_CLIP if networks.logistic else None
        self.own_adam = Adam(self.vaes[-1].own(self.task), decay=self.config.weight_decay, clip=clip)
        self.shared_adam = Adam({"shared": self.shared}, clip=clip)

    def build_penalty(self) -> None:
        """Creates what `penalty` needs."""

    def penalty(self) -> tf.Tensor:
        """Added to the mean negative bound."""
        return tf.zeros([])

    def variables(self) -> dict[str, ops.Variable]:
        own = {name: network for task, vae in enumerate(self.vaes) for name, network in vae.own(task).items()}
        return models.named({"shared": self.shared, "own_adam": self.own_adam, "shared_adam": self.shared_adam} | own)

    def parameter_counts(self) -> dict[str, int]:
        def count(part: str) -> int:
            return sum(models.parameter_count(getattr(vae, part)) for vae in self.vaes)

        counts = {"encoders": count("encoder"), "heads": count("head"), "shared": models.parameter_count(self.shared)}
        return counts | ({"priors": count("prior")} if self.config.prior_flow else {})

    @property
    def train_size(self) -> int:
        return self.layout.tasks[self.task].train_size

    def steps(self, task: int) -> dict[str, int]:
        per_epoch = max(1, self.layout.tasks[task].train_size // self.config.batch_size)
        return {"vae": self.config.capped(max((self.config.epochs or 1) * per_epoch, self.config.min_steps))}

    def start_task(self) -> None:
        if self.config.warm_start and self.task:
            previous, current = self.vaes[-2:]
            models.copy_weights(previous.encoder, current.encoder)
            models.copy_weights(previous.head, current.head)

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
        scores, self.confusion = {}, {}
        for task, test in enumerate(tests[: self.task + 1]):
            if test is not None:
                scores[task] = {self.metric: self._log_likelihood(task, test, self.config.likelihood_samples)}
                if self.networks.logistic:
                    scores[task]["bits_per_dimension"] = (
                        -scores[task][self.metric] / math.prod(self.layout.shape) / math.log(2)
                    )
                if thorough:
                    scores[task][f"{self.metric}_{THOROUGH_SAMPLES}"] = self._log_likelihood(
                        task, test, THOROUGH_SAMPLES
                    )
                if len(tests) > 1:
                    scores[task]["classifier_uncertainty"] = self._uncertainty(task, tests)
                    scores[task]["task_accuracy"] = self._task_accuracy(task, test)
        return scores

    def class_names(self) -> list[str]:
        """Its classes are the tasks. Where each task is one class of its own, they take the classes' names."""
        tasks = self.layout.tasks[: self.task + 1]
        names = [name for task in tasks for name in task.classes]
        return (
            names
            if len(set(names)) == len(tasks) and all(len(task.classes) == 1 for task in tasks)
            else [task.name for task in tasks]
        )

    def _task_accuracy(self, task: int, test: Split) -> float:
        names, chosen = self.class_names(), self.answers(test).chosen
        classification.add_to(self.confusion, [names[task]] * len(test), [names[index] for index in chosen])
        return float(np.mean(chosen == task))

    def _log_likelihood(self, task: int, test: Split, samples: int, drawn: bool = False) -> float:
        """Each task's function is traced once, and sees the same noise after every task."""
        key = task, samples, drawn
        if key not in self._scorers:
            score = functools.partial(_score, self.vaes[task], samples, drawn)
            self._scorers[key] = scoring_function(score, self.images_spec())
        chunk = max(2, 32 * 784 // self.layout.size**2)
        return mean_scores(self._scorers[key], test, chunk, self.config.seed)[self.metric]

    def _uncertainty(self, task: int, tests: Sequence[Split | None]) -> float:
        """How unsure a classifier of the tasks is about 1,000 samples, 100 for each draw of the weights."""
        self._probe = self._probe or Probe.of_tasks(tests, self.config.capped(PROBE_STEPS))
        contexts = [Context(Noise((self.config.seed, draw)), stochastic=True) for draw in range(self.config.capped(10))]
        samples = [self.vaes[task].generate(c.noise.normal("z", [100, self.networks.latents]), c) for c in contexts]
        _, probabilities = self._probe(np.concatenate([ops.to_uint8(x) for x in samples]))
        return float(losses.classifier_uncertainty(probabilities, task))

    def signatures(self) -> dict[str, Signature]:
        return export.signatures(self.vaes, self.images_spec(), self.networks.latents, self.config.likelihood_samples)


def _score(vae: Vae, samples: int, drawn: bool, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Tensors:
    return {"log_likelihood": vae.log_marginal(ops.to_float(images), Noise(seed), samples, drawn=drawn)}


class BayesianLearner(VaeLearner):
    """VCAE and VCL: the shared decoder's posterior after one task is its prior for the next (Eq. 5)."""

    bayesian = True
    config: BayesianConfig

    def build_penalty(self) -> None:
        self.bayesian_layers = [layer for layer in models.layers_in(self.shared) if isinstance(layer, BayesianLayer)]
        if not self.bayesian_layers:
            raise UserError("This method's decoder needs layers from vcae_tf.layers. For stock ones, use method='ewc'.")

    def start_task(self) -> None:
        super().start_task()
        if self.task:
            for layer in self.bayesian_layers:
                layer.posterior_to_prior()

    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        scores = super().evaluate(tests, thorough)
        for task, test in enumerate(tests[: self.task + 1]):
            if test is not None and self.config.score_drawn_weights:
                drawn = self._log_likelihood(task, test, self.config.likelihood_samples, drawn=True)
                scores[task][f"{self.metric}_drawn"] = drawn
        return scores

    def penalty(self) -> tf.Tensor:
        return tf.add_n([layer.kl_divergence() for layer in self.bayesian_layers]) / self.train_size
