"""VCAE's settings, recipes and methods. The defaults are the paper's."""

from typing import Any

from continual_tf.program import Method, Program
from continual_tf.settings.config import SCHEDULES, RunConfig, check_drawable
from continual_tf.settings.declare import Maker, Need, Settings, setting

CONV = Need("--networks=conv", lambda config, _: config.networks == "conv")
MLP = Need("--networks=mlp", lambda config, _: config.networks == "mlp")
DRAWS = Need("--draws above 1", lambda config, _: config.draws > 1)


class NetworkSettings(Settings):
    """Networks"""

    networks: str = setting("conv", "conv: VCAE's. mlp: VCL's.", choices=("conv", "mlp"))
    latents: int | None = setting(None, "Size of z. Default: 16 for conv, 50 for mlp.", low=2, high=1024)
    width: int = setting(16, "Channels of the outermost convolutions.", low=1, high=512, needs=CONV, is_size=True)
    hidden_units: int = setting(500, "Of each of the mlp's layers.", low=1, high=8192, needs=MLP, is_size=True)
    encoder_output: str = setting(
        "pooled",
        "pooled: tanh, then global average pooling. linear: a dense layer after those. dense: no pooling.",
        choices=("pooled", "linear", "dense"),
        needs=CONV,
    )
    encoder_initializer: str = setting("normal", "normal has σ = 0.02.", choices=("normal", "xavier"), needs=CONV)
    warm_start: bool = setting(False, "Starts each task's encoder and head from the previous task's.")
    prior_flow: int = setting(0, "Couplings in each task's learnt prior; 0: N(0, I).", high=32)
    likelihood: str = setting(
        "auto",
        "auto: bernoulli for grey images, discretised logistic for colour.",
        choices=("auto", "bernoulli", "logistic"),
    )
    encoder: Maker | None = setting(None, "Python only: your own network, from an image to z's means and log σ.")
    head: Maker | None = setting(None, "Python only: your own network, from z to what the shared decoder reads.")
    decoder: Maker | None = setting(None, "Python only: your own shared decoder, from a head's output to logits.")


class TrainingSettings(Settings):
    """Training"""

    learning_rate: float = setting(1e-3, "Adam's peak rate.")
    schedule: str = setting("constant", "Of the rate within a task.", choices=SCHEDULES)
    weight_decay: float = setting(0.0, "Decoupled decay of the encoder's and the head's kernels.")
    shift: int = setting(0, "Moves training images by up to this many pixels, early in each task.", high=16)
    min_steps: int = setting(0, "Fewest steps on a task, however small its set.", changes="between tasks")
    draws: int = setting(1, "Samples of z and of the weights in a step (VCL's K).", low=1, high=1000)
    importance_weighted: bool = setting(False, "Combines the draws as IWAE does, under one draw of the weights.")
    path_gradient: bool = setting(
        False, "The encoder learns through z alone: less noise, and no bias unless --importance_weighted."
    )
    likelihood_samples: int = setting(100, "Importance samples behind log_likelihood.", low=1, high=5000)


class VcaeConfig(TrainingSettings, NetworkSettings, RunConfig):
    """What every method has."""

    def check(self) -> None:
        check_drawable(self)

    @property
    def has_short_steps(self) -> bool:
        return self.networks == "conv"


class BayesianConfig(VcaeConfig):
    """Bayesian weights (--method=vcae and vcl)"""

    local_reparameterisation: bool = setting(
        False,
        "The mlp samples activations and not weights. Its gradient is less noisy than that of VCL's code.",
        needs=[MLP, DRAWS],
    )
    initial_log_stddev: float | None = setting(
        None,
        "Of Bayesian weights, at the start of each task. Default: -6, or -9 under the logistic likelihood.",
        low=-20,
        high=5,
    )
    score_drawn_weights: bool = setting(
        False, "Adds log_likelihood_drawn, for which the weights are drawn as in training.", changes="freely"
    )


class AnchoredConfig(VcaeConfig):
    """A quadratic penalty (--method=si)"""

    strength: float = setting(1.0, "Its λ.")


class FisherConfig(AnchoredConfig):
    """A quadratic penalty weighted by Fisher information (--method=ewc and laplace)"""

    strength: float = setting(10.0, "Its λ.")


class OpenConfig(AnchoredConfig, BayesianConfig):
    """Of a method that names no config, and so may build on any of ours."""


_ORIGINAL: dict[str, Any] = {"classes_per_task": 1, "epochs": 20, "train_fraction": 0.9}
_FAST = _ORIGINAL | {
    "train_fraction": 1.0,
    "encoder_output": "dense",
    "encoder_initializer": "xavier",
    "warm_start": True,
    "learning_rate": 5e-3,
    "schedule": "cosine",
    "min_steps": 400,
}
_BEST = _FAST | {
    "width": 32,
    "latents": 32,
    "prior_flow": 4,
    "shift": 1,
    "epochs": 50,
    "learning_rate": 4e-3,
    "path_gradient": True,
}

PROGRAM = Program(
    name="vcae",
    title="Variational Continual Auto-Encoder: learns generative models of image sets one after another.",
    config=OpenConfig,
    recipes={"original": _ORIGINAL, "fast": _FAST, "best": _BEST},
    methods={
        "vcae": Method("vcae_tf.learner:BayesianLearner", config=BayesianConfig),
        "vcl": Method("vcae_tf.learner:BayesianLearner", {"networks": "mlp"}, BayesianConfig),
        "ewc": Method("vcae_tf.baselines:EwcLearner", config=FisherConfig),
        "si": Method("vcae_tf.baselines:SiLearner", config=AnchoredConfig),
        "laplace": Method("vcae_tf.baselines:LaplaceLearner", config=FisherConfig),
        "none": Method("vcae_tf.learner:VaeLearner", config=VcaeConfig),
    },
)
