"""The one LTS learner (Algorithm 1). The recipes and most baselines are its settings.

Within a task neither the student nor the teacher reads the other's new weights, so they train one
after the other, each for its own number of steps, to the same effect as the authors' alternation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.data.batches import Batches
from continual_tf.data.split import UNLABELLED, Split
from continual_tf.learner import Phase, Tensors
from lts_tf import replay
from lts_tf.base import ReplayLearner
from lts_tf.conditions import Conditions
from lts_tf.lesson import Lesson
from lts_tf.student import Student
from lts_tf.student_trainer import StudentTrainer
from lts_tf.teacher import Teacher


class LtsLearner(ReplayLearner):
    student: Student

    def create(self) -> None:
        config, task, tasks = self.config, self.task, self.layout.tasks[: self.task + 1]
        has_gan = config.teacher == "gan"
        self.conditions = Conditions(tasks, config.class_condition or not has_gan, config.semi_supervised)
        self.student = Student(config, self.family, self.layout, task)
        self.previous = Student(config, self.family, self.layout, task) if self._replays(task) else None
        self.trainer = StudentTrainer(self.student, self.previous, task, self.error_weights)
        self.teacher = Teacher(config, self.family, self.layout.shape, self.conditions, task) if has_gan else None
        self.replay = None
        if self.previous:
            generator = self.teacher.previous if self.teacher else None
            self.replay = replay.Replay(generator, self.previous, self.conditions, tasks[:-1])

    def variables(self) -> dict[str, ops.Variable]:
        state = self.student.named("student") | self.trainer.variables()
        state |= self.previous.named("previous_student") if self.previous else {}
        return state | (self.teacher.variables() if self.teacher else {})

    def parameter_counts(self) -> dict[str, int]:
        networks = {"generator": self.teacher.generator, "critic": self.teacher.critic} if self.teacher else {}
        everything = {**networks, **self.student.networks, "adversary": self.trainer.adversary}
        return {name: network.parameter_count() for name, network in everything.items() if network is not None}

    def steps(self, task: int) -> dict[str, int]:
        size = self.layout.tasks[task].train_size
        if self._replays(task) and self.config.replay == "fixed":
            new, old = replay.repeats(size, self._replay_size)
            size += self._replay_size * old // new
        phases = ["student"] + ["teacher"] * (self.config.teacher == "gan")
        return {phase: self.phase_steps(phase, task, size) for phase in phases}

    def start_task(self) -> None:
        if self.previous:
            self.previous.copy_from(self.student)
        if self.config.reset_optimizers:
            for adam in self.trainer.adams.values():
                adam.reset()
        if self.teacher:
            self.teacher.start_task()

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        config, fixed = self.config, None
        if self.replay and config.replay == "fixed":
            # A short run draws no more than it will see.
            count = min(self._replay_size, max(self.steps(self.task).values()) * config.batch_size // 2)
            fixed = self.replay.fixed(count, self.seed("replay"), config.batch_size)
        if config.semi_supervised:
            train = [self.with_few_labels(split) for split in train]
        yield Phase("student", self._batches("student", train, fixed), self.student_step)
        if self.teacher:
            if config.semi_supervised:
                train = [self._labelled_by_student(split) for split in train]
            batches = self._batches("teacher", train, fixed if self.teacher.learns_from_replay else None)
            yield Phase("teacher", batches, self.teacher_step, watched=False)

    def student_step(self, batch: Tensors, context: Context) -> Tensors:
        lesson = self._lesson(batch, context, with_replay=True, spread=self._spread)
        if (
            self.replay
            and self.student.classes
            and (self.config.replay, self.config.replay_labels) == ("fixed", "soft")
        ):
            soft = self.replay.probabilities(lesson.x, lesson.tasks, context)
            lesson = lesson._replace(targets=tf.where(lesson.tasks[:, None] < self.task, soft, lesson.targets))
        return self.trainer.step(lesson, context)

    def teacher_step(self, batch: Tensors, context: Context) -> Tensors:
        assert self.teacher
        lesson = self._lesson(batch, context, self.teacher.learns_from_replay)
        return self.teacher.step(lesson.x, self.conditions.of(lesson.tasks, lesson.labels), context)

    def end_task(self, train: Split) -> None:
        if self.teacher:
            self.teacher.end_task(self.seed("fisher"))

    def generate(self, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        generator = self.teacher.generator if self.teacher else None
        return replay.generate(generator, self.student, self.conditions, tasks, context)[0]

    def _replays(self, task: int) -> bool:
        return task > 0 and self.config.replay != "none"

    @property
    def _replay_size(self) -> int:
        return self.config.replay_size or self.family.replay_size

    @property
    def _spread(self) -> float:
        """A GAN draws typical images, so a new class, learnt from real ones, would claim the old classes' odd ones."""
        known = {output for task in self.layout.tasks[: self.task] for output in task.outputs}
        return 1.0 if known.issuperset(self.layout.tasks[self.task].outputs) else self.config.replay_spread

    def _lesson(self, batch: Tensors, context: Context, with_replay: bool, spread: float = 1.0) -> Lesson:
        x = ops.to_float(batch["images"], self.family.low)
        lesson = Lesson(x, batch["tasks"], tf.one_hot(batch["labels"], max(1, self.student.classes)))
        if with_replay and self.replay and self.config.replay == "fresh":
            return lesson.joined(self.replay.draw(x.shape[0], context, spread))
        return lesson

    def _batches(self, phase: str, train: Sequence[Split], fixed: Split | None) -> Batches:
        parts = list(train)
        if fixed is not None:
            new, old = replay.repeats(sum(map(len, train)), len(fixed))
            parts = [split.repeated(new) for split in train] + [fixed.repeated(old)]
        return Batches(parts, self.config.batch_size, self.seed(f"{phase} batches"))

    def _labelled_by_student(self, train: Split) -> Split:
        """The teacher learns every image once, under the class that the student gives it."""
        train = train.subset(train.labels == UNLABELLED)
        if not self.conditions.by_class:
            return train
        outputs = np.array(self.layout.tasks[int(train.tasks[0])].outputs)
        classify = self.signatures()["classify"]
        guesses = [classify({"images": x})["probabilities"][:, outputs].argmax(1) for x, _ in train.chunks(500)]
        return replace(train, labels=outputs[np.concatenate(guesses)])


class JointLearner(LtsLearner):
    """The upper bound: at each task it trains on the real images of all tasks so far."""

    uses_past_data = True

    def steps(self, task: int) -> dict[str, int]:
        each = [LtsLearner.steps(self, earlier) for earlier in range(task + 1)]
        return {phase: self.config.capped(sum(steps[phase] for steps in each)) for phase in each[0]}
