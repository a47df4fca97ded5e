"""The note about a long run, on a clock that the test moves."""

import re

import pytest
from helpers import TINY_LTS, layout_of

import lts_tf
from continual_tf.forecast import TIMED_CALLS, Forecast
from continual_tf.learner import Phase

STEPS = 3600  # So a phase takes as many hours as its step takes seconds.
SETTINGS = TINY_LTS | {"seq": "a,b", "max_steps": None, "student_steps": STEPS, "teacher_steps": STEPS}
SETTINGS |= {"teacher_batch_size": 8}  # With its drawings, as many images as the student's 16.


def hours_told(seconds, long_steps=False, **settings):
    """`seconds` has a step's time by task and phase, in order. Gives the hours of each note, by the same keys."""
    learner = lts_tf.PROGRAM.learner(lts_tf.PROGRAM.resolve(SETTINGS | settings), layout_of(28, 1, True, 2))
    forecast, now, told, done = Forecast(learner), 0, {}, [0, 0]
    for (task, name), each in seconds.items():
        if learner.task != task:
            learner.grow(task)
        forecast.start(Phase(name, None, None, has_long_steps=long_steps), now)
        now += 30  # Compiling.
        for step in range(1, STEPS + 1):
            now += each
            done[task] += 1
            if news := forecast.stepped(1, step, done[task], now):
                assert step == TIMED_CALLS
                told[task, name] = float(re.search(r"([\d.]+) more hours", news)[1])
    return told


@pytest.mark.parametrize(("replay", "hours"), [("none", 4), ("fixed", 4), ("level", 5), ("buffer", 5)])
def test_the_first_forecast_counts_the_replayed_half_of_a_batch(replay, hours):
    assert hours_told({(0, "student"): 1}, replay=replay) == {(0, "student"): hours}


def test_a_forecast_that_holds_is_not_repeated():
    seconds = {(0, "student"): 1, (0, "teacher"): 1.1, (1, "teacher"): 1.1, (1, "student"): 2}
    assert hours_told(seconds) == {(0, "student"): 5}


def test_a_slower_phase_corrects_the_forecast():
    seconds = {(0, "student"): 1, (0, "teacher"): 3, (1, "teacher"): 3, (1, "student"): 6}
    assert hours_told(seconds) == {(0, "student"): 5, (0, "teacher"): 8, (1, "student"): 6}


def test_a_run_speaks_only_once_it_proves_long():
    assert hours_told({(0, "student"): 0.1, (0, "teacher"): 1}) == {(0, "teacher"): 2.2}


def test_long_steps_say_nothing_of_the_other_phases():
    assert hours_told({(0, "teacher"): 1}, long_steps=True) == {(0, "teacher"): 2}
