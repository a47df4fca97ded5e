"""LTS's settings, recipes and methods. The defaults are the authors' code."""

from dataclasses import dataclass
from typing import Any

from continual_tf.errors import UserError
from continual_tf.program import Method, Program
from continual_tf.settings.config import SCHEDULES, RunConfig, setting

FAMILY_NAMES = ("S28", "S32", "S32b", "U32", "U64", "compact")


@dataclass(frozen=True, kw_only=True)
class LtsConfig(RunConfig):
    mode: str = setting(
        "auto",
        "auto: unsupervised if a task has no labels, semi-supervised with --labels_per_task.",
        choices=("auto", "supervised", "semi-supervised", "unsupervised"),
    )
    labels_per_task: tuple[str, ...] = setting(
        (), "Labels kept, equally from each class; the last number repeats. Semi-supervised default: 1000."
    )

    networks: str = setting("auto", "auto: the authors' for the data.", choices=("auto", *FAMILY_NAMES))
    latents: int | None = setting(None, "Size of z. Default: the family's.", low=1, high=4096)
    teacher_width: int = setting(32, "compact: channels of the teacher's outermost layers.", low=1, high=512)
    vae_width: int = setting(32, "compact: channels of the VAE's outermost layers.", low=1, high=512)
    classifier: tuple[str, ...] = setting((), "compact: the class encoder's channels, with p for pooling.")

    student_steps: int | None = setting(None, "The student's steps on each task, whatever --epochs is.", low=1)
    teacher_steps: int | None = setting(None, "The teacher's steps on each task, whatever --epochs is.", low=1)
    student_budget: int = setting(5000, "Without epochs or steps: student steps for 60,000 images.", low=1)
    teacher_budget: int = setting(4500, "Without epochs or steps: teacher steps for 60,000 images.", low=1)

    teacher: str = setting("gan", "What generates: a GAN, or the student's own decoder.", choices=("gan", "decoder"))
    gan_loss: str = setting("wasserstein", "Of the teacher.", choices=("wasserstein", "logistic"))
    penalty: str = setting(
        "height",
        "On the critic's gradient. height: the authors' norm over that axis alone, with one ε a batch.",
        choices=("height", "two_sided", "one_sided", "r1"),
    )
    penalty_weight: float = setting(10.0, "λ of the penalty (γ of r1).")
    penalty_stride: int = setting(1, "The penalty sees one in this many of a batch's images.", low=1)
    class_condition: bool = setting(False, "The teacher is told the class as well as the task.")
    projection: bool = setting(False, "The critic sees the condition, which makes the generator obey it.")
    averaging: float = setting(0.0, "Decay of the generator's moving average; 0: none.", high=0.9999)
    alignment: float = setting(0.0, "Holds old conditions to the previous teacher's images, in place of replay.")
    teacher_ewc: float = setting(0.0, "Holds the generator's weights by their Fisher information, likewise.")
    generator_rate: float = setting(1e-3, "Adam's peak rate for the generator.")
    critic_rate: float = setting(2e-4, "Adam's peak rate for the critic.")
    teacher_beta1: float = setting(0.5, "Adam's β₁ for the teacher.", high=0.9999)
    teacher_beta2: float = setting(0.999, "Adam's β₂ for the teacher.", high=0.99999)
    teacher_schedule: str = setting("constant", "Of the teacher's rates within a task.", choices=SCHEDULES)

    replay: str = setting(
        "fixed", "fixed: drawn once before a task. fresh: at every step.", choices=("fixed", "fresh", "none")
    )
    replay_size: int | None = setting(None, "Images of fixed replay. Default: 59,968 (U64: 49,984).", low=1)
    replay_spread: float = setting(
        1.0, "Widens the GAN's noise for the student's fresh replay, in tasks that add classes.", high=4
    )
    replay_labels: str = setting(
        "hard",
        "The previous student's choice or probabilities, or the class that the teacher was asked for.",
        choices=("hard", "soft", "condition"),
    )
    balance_tasks: bool = setting(False, "Weighs replay by the number of past tasks, so that all count equally.")

    beta1: float = setting(1.0, "β₁ of Eq. 18: the KL of z.")
    beta2: float = setting(0.0, "β₂ of Eq. 18: the KL of the domain.")
    beta3: float = setting(0.0, "β₃ of Eq. 18: the KL of the class.")
    temperature: float = setting(0.1, "Of the Gumbel-softmax samples (Eq. 20).", low=0.001)
    prior: str = setting(
        "index",
        "The mean of p(z|δ) (Eq. 21): the domain's index on every axis, a step along its own axis, or 0.",
        choices=("index", "axis", "standard"),
    )
    conditional_decoder: bool = setting(True, "The decoder is given the domain and the class besides z.")
    cross_entropy: str = setting("sigmoid", "The form of Eqs. 22 to 24.", choices=("sigmoid", "softmax"))
    class_loss: bool = setting(True, "Trains with Eq. 22.")
    domain_loss: bool = setting(True, "Trains with Eq. 23.")
    adversary: bool | None = setting(None, "Trains with Eq. 24. Default: in S32 only.")
    joint_elbo: bool | None = setting(
        None, "The ELBO also trains the class and domain encoders. Default: in S32b, and if semi-supervised."
    )
    unlabelled_weight: float = setting(1.0, "a of Eq. 27.")
    pseudo_labels: float = setting(0.0, "Weight of confident guesses on unlabelled images, learnt under occlusion.")
    posterior_consistency: float = setting(0.0, "Holds q(z|x) on replay to the previous student's, as LGM does.")
    components: int = setting(10, "curl: mixture components added for each task.", low=1, high=100)
    shift: int = setting(0, "The class encoder trains on images moved by up to this many pixels.", high=16)
    vae_stride: int = setting(1, "With labels, the VAE learns from one in this many images.", low=1)
    student_rate: float = setting(2e-4, "Adam's peak rate for the student.")
    class_rate: float | None = setting(None, "The same for the class encoder. Default: --student_rate.")
    student_beta1: float = setting(0.5, "Adam's β₁ for the student.", high=0.9999)
    student_schedule: str = setting("constant", "Of the student's rates within a task.", choices=SCHEDULES)
    weight_decay: float = setting(0.0, "Decoupled decay of the class encoder's kernels.")
    reset_optimizers: bool = setting(False, "Clears Adam's moments before each task.")

    stochastic_test: bool = setting(
        False, "Adds stochastic_* scores, with batch statistics and dropout as in the authors' code.", may_change=True
    )
    extra_metrics: tuple[str, ...] = setting(
        (),
        "bound: Theorem 1's terms. probe, inception: the teacher's quality. mig: disentanglement on glyphs.",
        choices=("bound", "probe", "inception", "mig"),
        may_change=True,
    )
    inception_weights: str = setting(
        "", "A weights file for InceptionV3. Default: Keras downloads it.", may_change=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(count.isdecimal() and int(count) for count in self.labels_per_task):
            raise UserError("--labels_per_task takes positive whole numbers, such as 1000,10000.")
        if self.labels_per_task and self.mode in ("supervised", "unsupervised"):
            raise UserError(f"--labels_per_task does not go with --mode={self.mode}.")
        spec = "".join(
            "p" if item == "p" else "n" if item.isdecimal() and int(item) else "?" for item in self.classifier
        )
        if "?" in spec or "pp" in spec or spec.startswith("p") or spec.endswith("p"):
            raise UserError("--classifier takes channel counts with single p's between them, such as 16,p,32,p,64.")
        if self.replay_labels == "condition" and not self.class_condition and self.teacher == "gan":
            raise UserError("--replay_labels=condition needs --class_condition.")

    @property
    def semi_supervised(self) -> bool:
        return self.mode == "semi-supervised" or bool(self.labels_per_task)

    @property
    def has_short_steps(self) -> bool:
        return self.networks == "compact" and self.batch_size * self.teacher_width <= 2048

    def wants_labels(self) -> bool | None:
        return self.semi_supervised or {"supervised": True, "unsupervised": False}.get(self.mode)


_FAST: dict[str, Any] = {
    "networks": "compact",
    "precision": "auto",
    "gan_loss": "logistic",
    "penalty": "r1",
    "penalty_weight": 0.5,
    "penalty_stride": 4,
    "class_condition": True,
    "projection": True,
    "averaging": 0.99,
    "alignment": 100.0,
    "generator_rate": 2e-3,
    "critic_rate": 2e-3,
    "teacher_beta1": 0.0,
    "teacher_beta2": 0.99,
    "teacher_schedule": "late_decay",
    "replay": "fresh",
    "replay_spread": 1.3,
    "replay_labels": "soft",
    "balance_tasks": True,
    "prior": "axis",
    "cross_entropy": "softmax",
    "adversary": False,
    "joint_elbo": False,
    "pseudo_labels": 1.0,
    "vae_stride": 4,
    "student_rate": 2e-3,
    "class_rate": 4e-3,
    "student_beta1": 0.9,
    "student_schedule": "triangle",
    "weight_decay": 0.05,
    "reset_optimizers": True,
}
_BEST = _FAST | {
    "batch_size": 128,
    "teacher_width": 64,
    "vae_width": 64,
    "classifier": "48,96,p,96,192,p,192,192",
    "student_budget": 8000,
    "teacher_budget": 12000,
    "generator_rate": 1.5e-3,
    "critic_rate": 1.5e-3,
    "averaging": 0.998,
    "shift": 2,
    "class_rate": 3e-3,
}

_LTS = "lts_tf.learner:LtsLearner"
_NO_TEACHER = {"replay": "none", "teacher": "decoder"}
_CONDITIONAL_GAN = {"class_condition": True, "projection": True, "replay_labels": "condition"}

PROGRAM = Program(
    name="lts",
    title="Lifelong Teacher-Student: a GAN replays past image sets to a VAE that learns new ones.",
    config=LtsConfig,
    recipes={"original": {"epochs": 10}, "fast": _FAST, "best": _BEST},
    earlier_recipes={name: [{"replay_spread": 1.0}] for name in ("fast", "best")},
    methods={
        "lts": Method(_LTS),
        "none": Method(_LTS, _NO_TEACHER),
        "joint": Method("lts_tf.learner:JointLearner", _NO_TEACHER),
        "lgm": Method(_LTS, {"teacher": "decoder", "posterior_consistency": 1.0, "prior": "standard"}),
        "mergan": Method(_LTS, _CONDITIONAL_GAN | {"alignment": 100.0}),
        "lgan": Method(_LTS, _CONDITIONAL_GAN | {"alignment": 0.0, "teacher_ewc": 1000.0}),
        "curl": Method("lts_tf.curl:CurlLearner"),
    },
)
