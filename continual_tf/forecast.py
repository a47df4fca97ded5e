"""How long a run will take, from the pace of its steps so far."""

import statistics

from continual_tf.learner import Learner, Phase

LONG_RUN_SECONDS = 3600
TIMED_CALLS = 7  # Of each phase. Their median is not moved by the first ones, which trace and compile.
GROWTH = 1.25  # How much more time must be left than was promised, for the user to be told again.


class Forecast:
    """Times the first calls of each phase. `now` is in seconds, on any clock that runs on."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._pace: dict[str, float] = {}  # Seconds an image, by the name of the phase.
        self._promised_end: float | None = None

    def start(self, phase: Phase, now: float) -> None:
        self._phase, self._last, self._times = phase, now, list[float]()

    def stepped(self, count: int, phase_step: int, task_step: int, now: float) -> str | None:
        """After a call of `count` steps, with so many done in the phase and in the task: what to tell the user."""
        if len(self._times) == TIMED_CALLS:
            return None
        learner, name = self._learner, self._phase.name
        self._times.append((now - self._last) / (count * learner.images_in_step(learner.task, name)))
        self._last = now
        if len(self._times) < TIMED_CALLS:
            return None
        self._pace[name] = statistics.median(self._times)
        left, promised = self._seconds_left(phase_step, task_step), self._promised_end
        if left <= max(LONG_RUN_SECONDS, 0 if promised is None else GROWTH * (promised - now)):
            return None
        self._promised_end = now + left
        if promised is not None:
            return f"These steps are slower than forecast. The run takes roughly {left / 3600:.1f} more hours."
        return (
            f"At this pace the run takes roughly {left / 3600:.1f} more hours. It can be stopped and continued. "
            "The quickest recipe is --recipe=fast, and --dry_run times every phase beforehand."
        )

    def _seconds_left(self, phase_step: int, task_step: int) -> float:
        learner, name = self._learner, self._phase.name
        others = dict(learner.steps(learner.task))
        here = {name: others.pop(name) - phase_step}
        share_left = 1 - (task_step - phase_step) / max(1, sum(others.values()))
        later = range(learner.task + 1, len(learner.layout.tasks))
        return (
            self._seconds(learner.task, here)
            + share_left * self._seconds(learner.task, others)
            + sum(self._seconds(task, learner.steps(task)) for task in later)
        )

    def _seconds(self, task: int, steps: dict[str, int]) -> float:
        """A phase not yet timed costs as much an image as the one in hand, unless that one's steps are unusual."""
        guess = 0 if self._phase.has_long_steps else self._pace[self._phase.name]
        return sum(
            count * self._learner.images_in_step(task, name) * self._pace.get(name, guess)
            for name, count in steps.items()
        )
