"""LTS's parts, configs, recipes and methods."""

from typing import Any

from continual_tf.data.layout import Layout
from continual_tf.data.sources import is_own
from continual_tf.errors import UserError
from continual_tf.program import Method, Program
from continual_tf.settings.config import LABELS, RunConfig, check_drawable
from continual_tf.settings.declare import Part, Settings, setting
from lts_tf import settings as groups

TEACHERS = {
    "gan": Part("lts_tf.teachers.gan:Gan", groups.GanSettings),
    "decoder": Part("lts_tf.teachers.decoder:DecoderTeacher"),
}
REPLAYS = {
    "fixed": Part("lts_tf.replays.drawn:FixedReplay", groups.FixedReplaySettings),
    "fresh": Part("lts_tf.replays.drawn:FreshReplay", groups.DrawnReplaySettings),
    "level": Part("lts_tf.replays.level:LevelReplay", groups.LevelReplaySettings),
    "buffer": Part("lts_tf.replays.buffer:Buffer", groups.BufferSettings),
    "none": Part("lts_tf.replays.base:Replay"),
}
_TRAINED = Part("lts_tf.class_encoders.trained:TrainedEncoder", groups.TrainedEncoderSettings)
_PRETRAINED = Part("lts_tf.class_encoders.closed_form:PretrainedEncoder", groups.PretrainedSettings)
CLASS_ENCODERS = {
    "none": _TRAINED,
    "auto": Part(_TRAINED.implementation, groups.AutoEncoderSettings),
    "patches": Part("lts_tf.class_encoders.closed_form:PatchEncoder", groups.PatchSettings),
    "random": Part("lts_tf.class_encoders.closed_form:ExpertEncoder", groups.ExpertSettings),
    **dict.fromkeys((*groups.PUBLISHED_FEATURES, "*"), _PRETRAINED),
}


class PartSettings(Settings):
    """The parts of LTS"""

    teacher: str = setting("gan", "What draws past tasks: a GAN, or the student's own decoder.", parts=TEACHERS)
    replay: str = setting(
        "fixed",
        "fixed: drawn once before a task. fresh: at every step. level: fresh, and new classes are drawn too. "
        "buffer: stored real images.",
        parts=REPLAYS,
    )
    features: str = setting(
        "none",
        "What the class encoder reads. none: pixels, through a trained network, as in the paper. The others are "
        "frozen, under a head that is solved in closed form. auto: patches for your own images and for colour sets "
        "cut by class, else none.",
        parts=CLASS_ENCODERS,
        needs=LABELS,
    )


class ReplayConfig(
    groups.MetricSettings,
    groups.VaeSettings,
    groups.OptimiserSettings,
    groups.NetworkSettings,
    groups.ModeSettings,
    RunConfig,
):
    """Of a learner that is scored and exported like LTS."""

    def check(self) -> None:
        check_drawable(self)

    @property
    def has_short_steps(self) -> bool:
        return self.networks in groups.OUR_FAMILIES and self.batch_size * self.teacher_width <= 2048


class LtsConfig(
    groups.TeacherSettings, groups.CrossEntropySettings, groups.StudentSettings, PartSettings, ReplayConfig
):
    """A run's config also has the settings of the parts that it chooses."""

    def check(self) -> None:
        knows_classes = getattr(self, "class_condition", True) and (
            self.teacher != "decoder" or self.conditional_decoder
        )
        if getattr(self, "replay_labels", "") == "condition" and not knows_classes:
            raise UserError("--replay_labels=condition needs --class_condition, or a conditional decoder as teacher.")

    def batch_size_of(self, phase: str) -> int:
        return self.teacher_batch_size if phase == "teacher" and self.teacher_batch_size else self.batch_size

    @property
    def trains_jointly(self) -> bool:
        return self.networks == "S32b" or self.semi_supervised if self.joint_elbo is None else self.joint_elbo

    def fitted(self, layout: Layout) -> dict[str, Any]:
        """Frozen features keep classes of photographs that never meet as real images far better than replay does."""
        if self.features != "auto":
            return {}
        is_cut_colour = layout.channels > 1 and len(layout.tasks) > len(layout.locations) * self.repeats
        suits = layout.labelled and (is_cut_colour or any(map(is_own, layout.locations)))
        is_spoken_for = self.experiment or self.semi_supervised or getattr(self, "class_encoder", None)
        return {"features": "patches" if suits and not is_spoken_for else "none"}


class CurlConfig(ReplayConfig):
    """CURL (--method=curl)"""

    components: int = setting(10, "Mixture components added for each task.", low=1, high=100)


class AnalyticConfig(RunConfig):
    """The closed-form classifier alone (--method=analytic)"""

    features: str = setting("patches", "The frozen features that it reads; auto is patches.", parts=CLASS_ENCODERS)

    def check(self) -> None:
        if self.features == "none":
            raise UserError("--method=analytic needs frozen features, such as --features=patches.")

    has_gradient_steps = False

    def fitted(self, layout: Layout) -> dict[str, Any]:
        return {"features": "patches"} if self.features == "auto" else {}

    def wants_labels(self) -> bool:
        return True


class ErConfig(
    groups.BufferSettings,
    groups.TrainedEncoderSettings,
    groups.CrossEntropySettings,
    groups.OptimiserSettings,
    groups.NetworkSettings,
    RunConfig,
):
    """Of a class encoder alone, with a buffer."""

    features = "none"
    semi_supervised = False

    @property
    def has_short_steps(self) -> bool:
        return self.networks in groups.OUR_FAMILIES

    def wants_labels(self) -> bool:
        return True


class DerppConfig(ErConfig):
    """DER++ (--method=derpp)"""

    logit_weight: float = setting(1.0, "α: holds the logits of stored images to those that were stored with them.")
    label_weight: float = setting(1.0, "β: the cross-entropy on stored images.")


_FAST: dict[str, Any] = {
    "networks": "spectral",
    "features": "auto",
    "precision": "auto",
    "colour_budget": 2.5,
    "reset_optimizers": True,
    # The teacher.
    "teacher_batch_size": 16,
    "teacher_budget": 3500,
    "teacher_power": 0.25,
    "gan_loss": "logistic",
    "penalty": "r1",
    "penalty_weight": 0.2,
    "penalty_stride": 4,
    "class_condition": True,
    "projection": True,
    "critic_shift": 0.125,
    "averaging": 0.997,
    "alignment": 30.0,
    "generator_rate": 2e-3,
    "critic_rate": 2e-3,
    "teacher_beta1": 0.0,
    "teacher_beta2": 0.99,
    "teacher_schedule": "late_decay",
    # Replay.
    "replay": "level",
    "grey_margin": 4.0,
    "replay_spread": 1.4,
    "replay_shift": 1,
    "replay_labels": "soft",
    "replay_temperature": 4.0,
    "balance_tasks": True,
    # The student.
    "student_budget": 2200,
    "prior": "axis",
    "cross_entropy": "softmax",
    "adversary": False,
    "joint_elbo": False,
    "pseudo_labels": 1.0,
    "colour_shift": 2,
    "vae_stride": 4,
    "vae_optimizer": "muon",
    "class_optimizer": "muon",
    "student_rate": 4e-3,
    "class_rate": 7e-3,
    "student_beta1": 0.9,
    "student_schedule": "triangle",
    "weight_decay": 0.05,
}
_BEST = _FAST | {
    "teacher_width": 48,
    "teacher_budget": 8000,
    "averaging": 0.998,
    "classifier_width": 24,
    "student_budget": 5500,
    "shift": 1,
    "patches": "256,2048",
}
_PHOTOS = {"method": "analytic", "features": "dinov2-small", "image_size": 224, "precision": "auto"}

_LTS = "lts_tf.learner:LtsLearner"
# A baseline whose class encoder could not forget would say nothing of its method.
_BASELINE = {"features": "none"}
_NO_TEACHER = _BASELINE | {"replay": "none", "teacher": "decoder"}
_BUFFER = {"balance_tasks": False, "cross_entropy": "softmax"}
_CONDITIONAL_GAN = _BASELINE | {
    "class_condition": True,
    "replay": "fresh",
    "replay_labels": "condition",
    "replay_spread": 1.0,
    "replay_shift": 0,
}
_MERGAN = {  # Wu et al.'s losses. Their weight of 0.001 on half the sum over 64 images of 32×32 is 33 on the mean.
    "gan_loss": "wasserstein",
    "penalty": "two_sided",
    "penalty_weight": 10.0,
    "penalty_stride": 1,
    "projection": False,
    "auxiliary_classifier": True,
    "alignment": 33.0,
    "critic_shift": 0.0,
    "averaging": 0.0,
}
_LGAN = {"projection": True, "alignment": 0.0, "teacher_ewc": 1000.0}

PROGRAM = Program(
    name="lts",
    title="Lifelong Teacher-Student: a GAN replays past image sets to a VAE that learns new ones.",
    config=LtsConfig,
    recipes={"original": {"epochs": 10}, "fast": _FAST, "best": _BEST, "photos": _PHOTOS},
    methods={
        "lts": Method(_LTS),
        "none": Method(_LTS, _NO_TEACHER),
        "joint": Method("lts_tf.learner:JointLearner", _NO_TEACHER),
        "lgm": Method(_LTS, _BASELINE | {"teacher": "decoder", "posterior_consistency": 1.0, "prior": "standard"}),
        "mergan": Method(_LTS, _CONDITIONAL_GAN | _MERGAN),
        "lgan": Method(_LTS, _CONDITIONAL_GAN | _LGAN),
        "curl": Method("lts_tf.curl:CurlLearner", config=CurlConfig),
        "analytic": Method("lts_tf.classifiers:AnalyticLearner", config=AnalyticConfig),
        "er": Method("lts_tf.er:ErLearner", _BUFFER, ErConfig),
        "derpp": Method("lts_tf.derpp:DerppLearner", _BUFFER, DerppConfig),
    },
)
