"""The settings of each part of LTS. The defaults are the authors' code.

They stand apart from the parts themselves so that `--help` and flag errors need no TensorFlow.
"""

import os
from typing import Any

from continual_tf.data.layout import Layout
from continual_tf.data.sources import absolute
from continual_tf.errors import UserError
from continual_tf.settings.config import LABELS, SCHEDULES
from continual_tf.settings.declare import Maker, Need, Settings, setting

PUBLISHED_FEATURES = ("dinov2-small", "dinov2-base")
OUR_FAMILIES = ("spectral", "compact", "perceptron")
FAMILY_NAMES = ("S28", "S32", "S32b", "U32", "U64", *OUR_FAMILIES)
FEW_IMAGES = 5000  # A critic soon knows so few by heart.

SEMI = Need("--labels_per_task", lambda config, _: getattr(config, "semi_supervised", False))
JOINT_ELBO = Need("--joint_elbo", lambda config, _: config.trains_jointly)
REPLAY = Need("replay", lambda config, _: getattr(config, "replay", "") != "none")
COMPACT = Need("--networks=spectral or compact", lambda config, _: config.networks in OUR_FAMILIES)
GAN = Need("--teacher=gan", lambda config, _: getattr(config, "teacher", "") == "gan")
TRAINED_TEACHER = Need("a teacher that has steps of its own", lambda config, _: config.teacher != "decoder")
VAE = Need("a method with a VAE", lambda config, _: hasattr(config, "beta1"))
COLOUR = Need("colour images", lambda _, layout: layout.channels > 1)
GREY = Need("grey images", lambda _, layout: layout.channels == 1)
SMALL_TASK = Need(
    f"a task of at most {FEW_IMAGES:,} images",
    lambda _, layout: any(task.train_size <= FEW_IMAGES for task in layout.tasks),
)
TRAINED = Need("--features=none", lambda config, _: getattr(config, "features", "") == "none")
# Bent drawings are easily told from real images, so under a wide margin new classes would be learnt for drawings alone.
NARROW_MARGIN = Need(
    "a --grey_margin of 6 or less", lambda config, _: config.grey_margin is not None and config.grey_margin <= 6
)


def _has_spectral_classifier(config: Any, _: Layout) -> bool:
    return config.networks == "spectral" and not config.classifier


def _budgeted(exact: str) -> Need:
    return Need(f"neither --epochs nor --{exact}", lambda config, _: not (config.epochs or getattr(config, exact)))


class ModeSettings(Settings):
    """Labels"""

    mode: str = setting(
        "auto",
        "auto: unsupervised if a task has no labels, semi-supervised with --labels_per_task.",
        choices=("auto", "supervised", "semi-supervised", "unsupervised"),
    )
    labels_per_task: tuple[str, ...] = setting(
        (), "Labels kept, equally from each class; the last number repeats. Semi-supervised default: 1000."
    )

    def check(self) -> None:
        if not all(count.isdecimal() and int(count) for count in self.labels_per_task):
            raise UserError("--labels_per_task takes positive whole numbers, such as 1000,10000.")
        if self.labels_per_task and self.mode in ("supervised", "unsupervised"):
            raise UserError(f"--labels_per_task does not go with --mode={self.mode}.")

    @property
    def semi_supervised(self) -> bool:
        return self.mode == "semi-supervised" or bool(self.labels_per_task)

    def wants_labels(self) -> bool | None:
        return self.semi_supervised or {"supervised": True, "unsupervised": False}.get(self.mode)


class NetworkSettings(Settings):
    """Networks"""

    networks: str = setting(
        "auto",
        "auto: the authors' for the data. compact: small ones of ours. spectral: those, with kernels shaped for "
        "natural images. perceptron: compact, with a class encoder of two layers of 100.",
        choices=("auto", *FAMILY_NAMES),
    )
    latents: int | None = setting(None, "Size of z. Default: the family's.", low=1, high=4096, needs=VAE, is_size=True)
    teacher_width: int = setting(
        32, "Channels of the teacher's outermost layers.", low=1, high=512, needs=[GAN, COMPACT], is_size=True
    )
    vae_width: int = setting(
        32, "Channels of the VAE's outermost layers.", low=1, high=512, needs=[VAE, COMPACT], is_size=True
    )
    classifier_width: int = setting(
        16,
        "Scales the class encoder, whose layers are 1 to 8 times this wide.",
        low=1,
        high=128,
        needs=[LABELS, TRAINED, Need("--networks=spectral, and no --classifier", _has_spectral_classifier)],
        is_size=True,
    )
    classifier: tuple[str, ...] = setting(
        (),
        "Spells out the class encoder's channels, with p for pooling.",
        needs=[LABELS, TRAINED, COMPACT],
        is_size=True,
    )

    def check(self) -> None:
        spec = "".join(
            "p" if item == "p" else "n" if item.isdecimal() and int(item) else "?" for item in self.classifier
        )
        if "?" in spec or "pp" in spec or spec.startswith("p") or spec.endswith("p"):
            raise UserError("--classifier takes channel counts with single p's between them, such as 16,p,32,p,64.")

    def family_name(self, layout: Layout) -> str:
        if self.networks != "auto":
            return self.networks
        return "S28" if layout.size < 32 else "U64" if layout.size >= 48 else "S32" if layout.labelled else "U32"


class OptimiserSettings(Settings):
    """The student's steps"""

    student_steps: int | None = setting(
        None, "The student's steps on each task, whatever --epochs is.", low=1, changes="between tasks", is_size=True
    )
    student_budget: int = setting(
        5000,
        "The student's steps for 60,000 images.",
        low=1,
        changes="between tasks",
        needs=_budgeted("student_steps"),
        is_size=True,
    )
    colour_budget: float = setting(
        1.0,
        "Multiplies the budgets of the teacher and of a student with labels, on a task of colour images.",
        low=0.01,
        changes="between tasks",
        needs=COLOUR,
        is_size=True,
    )
    student_rate: float = setting(2e-4, "The peak learning rate of the student.")
    student_beta1: float = setting(0.5, "Adam's β₁ for the student.", high=0.9999)
    student_schedule: str = setting("constant", "Of the student's rates within a task.", choices=SCHEDULES)
    reset_optimizers: bool = setting(False, "Clears Adam's moments before each task.")
    balance_tasks: bool = setting(
        False, "Weighs replay by the number of past tasks, so that all count equally.", needs=REPLAY
    )


class VaeSettings(Settings):
    """The student's VAE"""

    beta1: float = setting(1.0, "β₁ of Eq. 18: the KL of z.")
    latent_encoder: Maker | None = setting(None, "Python only: your own network, from an image to z's parameters.")
    decoder: Maker | None = setting(None, "Python only: your own network, from a code to an image.")


class StudentSettings(Settings):
    """The student's domain and class (Eqs. 18 to 27)"""

    beta2: float = setting(0.0, "β₂ of Eq. 18: the KL of the domain.", needs=JOINT_ELBO)
    beta3: float = setting(0.0, "β₃ of Eq. 18: the KL of the class.", needs=[LABELS, TRAINED, JOINT_ELBO])
    temperature: float = setting(
        0.1,
        "Of the Gumbel-softmax samples (Eq. 20).",
        low=0.001,
        needs=Need("--conditional_decoder", lambda config, _: config.conditional_decoder),
    )
    prior: str = setting(
        "index",
        "The mean of p(z|δ) (Eq. 21): the domain's index on every axis, a step along its own axis, or 0.",
        choices=("index", "axis", "standard"),
    )
    conditional_decoder: bool = setting(True, "The decoder is given the domain and the class besides z.")
    vae_loss: bool = setting(
        True, "Trains with Eq. 18. Without it the student cannot reconstruct, but learns to classify sooner."
    )
    domain_loss: bool = setting(True, "Trains with Eq. 23.")
    adversary: bool | None = setting(None, "Trains with Eq. 24. Default: in S32 only.", needs=LABELS)
    joint_elbo: bool | None = setting(
        None, "The ELBO also trains the class and domain encoders. Default: in S32b, and if semi-supervised."
    )
    unlabelled_weight: float = setting(1.0, "a of Eq. 27.", needs=SEMI)
    posterior_consistency: float = setting(
        0.0, "Holds q(z|x) on replay to the previous student's, as LGM does.", needs=REPLAY
    )
    vae_optimizer: str = setting("adam", "Of the ELBO.", choices=("adam", "muon"))
    vae_stride: int = setting(1, "The VAE learns from one in this many images.", low=1, needs=LABELS)
    domain_encoder: Maker | None = setting(None, "Python only: your own network, from an image to domain logits.")


class CrossEntropySettings(Settings):
    """The loss of classes and domains"""

    cross_entropy: str = setting("sigmoid", "The form of Eqs. 22 to 24.", choices=("sigmoid", "softmax"))


class TrainedEncoderSettings(Settings):
    """The trained class encoder (--features=none)"""

    class_encoder: Maker | None = setting(None, "Python only: your own network, from an image to logits.", needs=LABELS)
    class_loss: bool = setting(True, "Trains with Eq. 22.", needs=LABELS)
    class_optimizer: str = setting("adam", "Of the class encoder.", choices=("adam", "muon", "sgd"), needs=LABELS)
    class_rate: float | None = setting(None, "Its peak learning rate. Default: --student_rate.", needs=LABELS)
    weight_decay: float = setting(
        0.0,
        "Decoupled decay of its kernels.",
        needs=[LABELS, Need("--class_optimizer=adam or muon", lambda config, _: config.class_optimizer != "sgd")],
    )
    shift: int = setting(0, "It trains on images moved by up to this many pixels.", high=16, needs=LABELS)
    colour_shift: int = setting(0, "The least --shift on colour images.", high=16, needs=[LABELS, COLOUR])
    pseudo_labels: float = setting(
        0.0, "Weight of confident guesses on unlabelled images, learnt under occlusion.", needs=SEMI
    )


class TeacherSettings(Settings):
    """The teacher's steps"""

    teacher_steps: int | None = setting(
        None,
        "The teacher's steps on each task, whatever --epochs is.",
        low=1,
        changes="between tasks",
        needs=TRAINED_TEACHER,
        is_size=True,
    )
    teacher_budget: int = setting(
        4500,
        "The teacher's steps for 60,000 images.",
        low=1,
        changes="between tasks",
        needs=[TRAINED_TEACHER, _budgeted("teacher_steps")],
        is_size=True,
    )
    teacher_power: float = setting(
        0.75,
        "The teacher's steps follow this power of the task's size.",
        high=1,
        changes="between tasks",
        needs=[TRAINED_TEACHER, _budgeted("teacher_steps")],
        is_size=True,
    )
    teacher_batch_size: int | None = setting(
        None,
        "Images in a step of the teacher. Default: --batch_size.",
        low=2,
        high=8192,
        needs=TRAINED_TEACHER,
        is_size=True,
    )


class GanSettings(Settings):
    """The GAN (--teacher=gan)"""

    generator: Maker | None = setting(None, "Python only: your own network, from noise and a condition to an image.")
    critic: Maker | None = setting(None, "Python only: your own network, from an image to scores.")
    gan_loss: str = setting("wasserstein", "Of the teacher.", choices=("wasserstein", "logistic"))
    penalty: str = setting(
        "height",
        "On the critic's gradient. height: the authors' norm over that axis alone, with one ε a batch.",
        choices=("height", "two_sided", "one_sided", "r1"),
    )
    penalty_weight: float = setting(10.0, "λ of the penalty (γ of r1).")
    penalty_stride: int = setting(1, "The penalty sees one in this many of a batch's images.", low=1)
    class_condition: bool = setting(False, "The teacher is told the class as well as the task.", needs=LABELS)
    projection: bool = setting(False, "The critic sees the condition, which makes the generator obey it.")
    auxiliary_classifier: bool = setting(False, "The critic also names the condition, to the same end (AC-GAN).")
    critic_shift: float = setting(
        0.0,
        f"In colour tasks of up to {FEW_IMAGES:,} images, moves what the critic sees by up to this share of a side.",
        high=0.5,
        changes="between tasks",
        needs=[COLOUR, SMALL_TASK],
    )
    averaging: float = setting(0.0, "Decay of the generator's moving average; 0: none.", high=0.9999)
    alignment: float = setting(0.0, "Holds old conditions to the previous teacher's images, in place of replay.")
    teacher_ewc: float = setting(0.0, "Holds the generator's weights by their Fisher information, likewise.")
    generator_rate: float = setting(1e-3, "Adam's peak rate for the generator.")
    critic_rate: float = setting(2e-4, "Adam's peak rate for the critic.")
    teacher_beta1: float = setting(0.5, "Adam's β₁ for the teacher.", high=0.9999)
    teacher_beta2: float = setting(0.999, "Adam's β₂ for the teacher.", high=0.99999)
    teacher_schedule: str = setting("constant", "Of the teacher's rates within a task.", choices=SCHEDULES)
    replay_spread: float = setting(
        1.0,
        "Widens the noise of the student's replay.",
        high=4,
        changes="between tasks",
        needs=Need("--replay=fresh or level", lambda config, _: config.replay not in ("fixed", "buffer", "none")),
    )

    def check(self) -> None:
        if self.projection and self.auxiliary_classifier:
            raise UserError("--auxiliary_classifier takes the place of --projection. Add --noprojection.")


class DrawnReplaySettings(Settings):
    """Replay that the teacher draws (--replay=fixed, fresh or level)"""

    replay_labels: str = setting(
        "hard",
        "The previous student's choice or probabilities, or the class that the teacher was asked for.",
        choices=("hard", "soft", "condition"),
        needs=LABELS,
    )
    replay_shift: int = setting(
        0, "Moves the student's replay by up to this many pixels.", high=16, needs=[LABELS, TRAINED]
    )
    replay_temperature: float = setting(
        1.0,
        "Softens those probabilities and the student's own, as in distillation.",
        low=1,
        high=10,
        needs=[
            LABELS,
            TRAINED,
            Need("--replay_labels=soft", lambda config, _: config.replay_labels == "soft"),
            Need("--cross_entropy=softmax", lambda config, _: config.cross_entropy == "softmax"),
        ],
    )


class LevelReplaySettings(DrawnReplaySettings):
    """Replay that draws new classes too (--replay=level)"""

    distillation: float = setting(1.0, "Holds the old classes' probabilities on the new real images.", needs=LABELS)
    grey_margin: float | None = setting(
        None,
        "On grey images, the new real ones compete with the old classes too, with this head start in logits.",
        high=50,
        changes="between tasks",
        needs=[LABELS, GREY],
    )
    grey_warp: float = setting(
        0.0,
        "Bends grey drawings by about this many pixels, in a task that adds classes. It suits handwriting.",
        high=4,
        changes="between tasks",
        needs=[LABELS, GREY, NARROW_MARGIN],
    )


class FixedReplaySettings(DrawnReplaySettings):
    """Replay that is drawn once (--replay=fixed)"""

    replay_size: int | None = setting(None, "Its images. Default: 59,968 (U64: 49,984).", low=1)


class BufferSettings(Settings):
    """Replay of stored real images (--replay=buffer, and the methods er and derpp)"""

    buffer_size: int = setting(500, "Images that are kept, by reservoir sampling.", low=1, high=1_000_000)


class MetricSettings(Settings):
    """More metrics"""

    stochastic_test: bool = setting(
        False, "Adds stochastic_* scores, with batch statistics and dropout as in the authors' code.", changes="freely"
    )
    extra_metrics: tuple[str, ...] = setting(
        (),
        "fid: the teacher's quality, by InceptionV3. inception: that, and Table 5's score. probe: both by a small "
        "network, offline. bound: Theorem 1's terms. mig: disentanglement on glyphs.",
        choices=("fid", "inception", "probe", "bound", "mig"),
        changes="freely",
    )
    scored_images: int = setting(
        5000,
        "The most test images of a task, and as many samples, behind --extra_metrics.",
        low=4,
        high=10_000,
        changes="freely",
    )
    inception_weights: str = setting(
        "", "A .safetensors file. Default: timm/inception_v3.tv_in1k's, downloaded once.", changes="freely"
    )


class HeadSettings(Settings):
    """The closed-form head (any --features but none)"""

    shrinkage: float = setting(
        0.02,
        "Added to the features' covariance, as a share of their mean variance; it grows when images are few.",
        low=1e-5,
    )


class PatchSettings(HeadSettings):
    """Features from patches (--features=patches)"""

    patches: tuple[str, ...] = setting(("128", "512"), "The size of each layer's dictionary.", is_size=True)

    def check(self) -> None:
        if len(self.patches) != 2 or not all(size.isdecimal() and 4 <= int(size) <= 4096 for size in self.patches):
            raise UserError("--patches takes two sizes from 4 to 4096, such as 128,512.")


class PretrainedSettings(HeadSettings):
    """Pretrained features (--features=dinov2-small, dinov2-base or a folder)"""

    feature_size: int = setting(224, "The side at which the network reads images.", low=28, high=224)
    textures: bool = setting(True, "Adds colours and textures from patches, which tell look-alike classes apart.")

    def check(self) -> None:
        """A folder of weights is stored by its whole path, so that the run opens from any directory."""
        source = vars(self)["features"]
        if source not in PUBLISHED_FEATURES and os.path.isdir(absolute(source)):
            object.__setattr__(self, "features", absolute(source))


class ExpertSettings(HeadSettings):
    """Random features of the pixels, with a head for each task (--features=random)"""

    random_features: int = setting(3000, "Their number.", low=8, high=20_000, is_size=True)


class AutoEncoderSettings(PatchSettings, TrainedEncoderSettings):
    """Until the data decides between them."""
