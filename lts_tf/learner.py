"""Algorithm 1, from top to bottom. The recipes and most baselines are settings of this one learner.

In the paper neither the student nor the teacher reads the other's new weights within a task, so they
train one after the other, each for its own number of steps, to the same effect as the authors'
alternation. The teacher goes first if the replay draws the new task too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.batches import Batches
from continual_tf.data.layout import Layout
from continual_tf.data.split import UNLABELLED, Split
from continual_tf.errors import UserError
from continual_tf.evaluation.classification import Answers
from continual_tf.learner import Phase, Tensors
from continual_tf.nn import models
from lts_tf import losses, networks
from lts_tf.base import ReplayLearner
from lts_tf.class_encoders.base import ClassEncoder
from lts_tf.conditions import past_tasks
from lts_tf.config import LtsConfig
from lts_tf.lesson import Lesson, thinned
from lts_tf.replays.base import Replay
from lts_tf.student import Student
from lts_tf.student_trainer import StudentTrainer
from lts_tf.teachers.base import Teacher


class LtsLearner(ReplayLearner):
    config: LtsConfig
    student: Student
    previous: Student | None  # The student as it was before this task.
    teacher: Teacher
    replay: Replay

    def __init__(self, config: LtsConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.class_encoder: ClassEncoder = config.part("features")(self)

    # Algorithm 1.

    def start_task(self) -> None:
        """The teacher and the student that will draw and label past tasks are frozen."""
        if self.previous is not None:
            models.copy_weights(self.student, self.previous)
        self.teacher.start_task()
        self.trainer.start_task()
        for encoder in self._with_classes:
            encoder.start_task()

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        """The new task's images, joined by replay, teach the student and the teacher."""
        if self.config.semi_supervised:
            train = [self.with_few_labels(split) for split in train]
        for encoder in self._with_classes:
            yield from encoder.phases(train)
        if self.replay.draws_new_task:
            yield self._teacher_phase(train)
        batches = Batches(self.replay.sets(train), self.config.batch_size, self.seed("student batches"))
        yield Phase("student", batches, self.student_step, watched=self.class_encoder.is_trained)
        if self.teacher.has_steps and not self.replay.draws_new_task:
            yield self._teacher_phase(train)

    def _teacher_phase(self, train: Sequence[Split]) -> Phase:
        if self.config.semi_supervised:
            train = [self._labelled_by_student(split) for split in train]
        sets = self.replay.sets(train) if self.teacher.learns_from_replay else train
        batches = Batches(sets, self.config.batch_size_of("teacher"), self.seed("teacher batches"))
        return Phase("teacher", batches, self.teacher_step, watched=False)

    def student_step(self, batch: Tensors, context: Context) -> Tensors:
        lesson = Lesson.of(batch, self.family.low, self.student.classes)
        return self.teach_student(self.replay.lesson(lesson, context, for_student=True), context)

    def teach_student(self, lesson: Lesson, context: Context) -> Tensors:
        """Lines 9 to 11: the class (Eq. 22), the domain (Eq. 23), the ELBO (Eq. 18), and the adversary (Eq. 24)."""
        class_logits, logged = None, Tensors()
        if self.student.classes:
            class_logits, logged = self.class_encoder.learn(lesson, context)
            lesson = Lesson(*(thinned(part, self.config.vae_stride) for part in lesson))
            class_logits = thinned(class_logits, self.config.vae_stride)
        if self.config.vae_loss:
            logged |= self.trainer.learn_domain_and_elbo(lesson, class_logits, context)
        elif self.config.domain_loss:
            logged |= self.trainer.learn_domain(lesson, context)
        if self.trainer.adversary is not None:
            logged |= self.trainer.hide_classes(lesson, context)
        return logged

    def teacher_step(self, batch: Tensors, context: Context) -> Tensors:
        """Line 8 (Eq. 3)."""
        lesson = Lesson.of(batch, self.family.low, self.student.classes)
        if self.teacher.learns_from_replay:
            lesson = self.replay.lesson(lesson, context, for_student=False)
        return self.teacher.step(lesson.x, self.teacher.conditions.of(lesson.tasks, lesson.labels), context)

    def class_loss(self, lesson: Lesson, logits: tf.Tensor) -> tf.Tensor:
        """Eq. 22. Images without a label count as 0."""
        return self.trainer.mean(
            lesson, losses.labelled_cross_entropy(self.config.cross_entropy, lesson.targets, logits)
        )

    def end_task(self, train: Split) -> None:
        self.teacher.end_task()
        for encoder in self._with_classes:
            encoder.end_task(self.only_labelled(train))

    # What the loop needs besides.

    def create(self) -> None:
        replay = self.config.part("replay")
        self.student = networks.student(self, self.class_encoder.build)
        has_past = self.task and replay.replays
        self.previous = networks.student(self, self.class_encoder.make_previous) if has_past else None
        self.trainer = StudentTrainer(self)
        self.teacher = self.config.part("teacher")(self)
        self.replay = replay(self)

    def variables(self) -> dict[str, ops.Variable]:
        state = models.named({"student": self.student, "previous_student": self.previous})
        state |= models.named(self.replay, "replay") | models.named(self.trainer) | self.teacher.variables()
        for encoder in self._with_classes:
            state |= encoder.variables()
        return ops.distinct(state)

    def parameter_counts(self) -> dict[str, int]:
        everything = {**self.teacher.networks(), **self.student.networks(), "adversary": self.trainer.adversary}
        counts = {name: models.parameter_count(network) for name, network in everything.items() if network is not None}
        return counts | ({"class_encoder": self.class_encoder.parameter_count()} if self.layout.labelled else {})

    def steps(self, task: int) -> dict[str, int]:
        config, images = self.config, self.config.part("replay").epoch_images(self, task)
        phases = ["student"] + ["teacher"] * config.part("teacher").has_steps
        own = self.class_encoder.steps(task) if self.layout.labelled else {}
        return own | {phase: self.phase_steps(phase, task, images) for phase in phases}

    def images_in_step(self, task: int, phase: str) -> int:
        """A teacher draws as many images as it is shown."""
        is_replayed = task and (phase == "student" or (phase == "teacher" and self.teacher.learns_from_replay))
        is_doubled = is_replayed and self.config.part("replay").doubles_batch
        return super().images_in_step(task, phase) * (2 if is_doubled else 1) * (2 if phase == "teacher" else 1)

    def check(self) -> None:
        super().check()
        self.config.part("replay").check(self.config)
        if not self.config.vae_loss and not (self.layout.labelled and self.class_encoder.is_trained):
            raise UserError("--novae_loss leaves only the class encoder to train. It needs labels and --features=none.")
        if not self.config.vae_loss and self.config.teacher == "decoder" and self.config.part("replay").replays:
            raise UserError("--novae_loss leaves the decoder untrained, so it cannot be the teacher.")
        for encoder in self._with_classes:
            encoder.check()

    def generate(self, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        return self.teacher.draw(self.teacher.generator, self.teacher.conditions.draw(tasks, context.noise), context)

    def reminders(self, count: int) -> Iterator[tf.Tensor]:
        """Batches of about `count` drawings of the tasks before this one."""
        for start in range(0, count, 50):
            noise = Noise((self.seed("reminders"), start))
            yield self.generate(past_tasks(50, self.task, noise), Context(noise))

    def samples(self, task: int, count: int, seed: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The task's classes in turn."""
        teacher, info = self.teacher, self.layout.tasks[task]
        if not (teacher.obeys and teacher.conditions.by_class):
            return super().samples(task, count, seed)
        which = np.sort(np.arange(count) % len(info.outputs))
        conditions = teacher.conditions.of(tf.fill([count], task), tf.constant(np.take(info.outputs, which), tf.int32))
        images = teacher.draw(teacher.generator, conditions, Context(Noise(seed)))
        return ops.to_uint8(images, self.low).numpy(), [info.classes[index] for index in which]

    def test_answers(self, test: Split, outputs: Sequence[int]) -> Answers:
        return self.class_encoder.test_answers(test, outputs)

    def judge(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.class_encoder.judge(ops.to_float(images, self.family.low))

    @property
    def _with_classes(self) -> list[ClassEncoder]:
        return [self.class_encoder] * self.layout.labelled

    def _labelled_by_student(self, train: Split) -> Split:
        """The teacher learns every image once, under the class that the student gives it."""
        train = train.subset(train.labels == UNLABELLED)
        if not self.teacher.conditions.by_class:
            return train
        guesses = self.answers(train, self.layout.tasks[int(train.tasks[0])].outputs).chosen_in_task
        return replace(train, labels=guesses.astype(np.int32))


class JointLearner(LtsLearner):
    """The upper bound: at each task it trains on the real images of all tasks so far."""

    uses_past_data = True

    def steps(self, task: int) -> dict[str, int]:
        each = [LtsLearner.steps(self, earlier) for earlier in range(task + 1)]
        summed = {phase: self.config.capped(sum(steps[phase] for steps in each)) for phase in each[0]}
        return summed | (self.class_encoder.steps(task) if self.layout.labelled else {})
