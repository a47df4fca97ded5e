"""Kills, damage, added tasks and conflicting commands. The kills are of real processes."""

import errno
import gc
import json
import shutil
import signal
import time
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    TINY_LTS,
    TINY_VCAE,
    assert_same_weights,
    finish,
    flags,
    interrupted_at,
    start,
    weights_of,
    write_folder,
)
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import lts_tf
import vcae_tf
from continual_tf import UserError
from continual_tf.data.batches import Batches
from continual_tf.data.sequence import load_tasks
from continual_tf.reporting import groups
from continual_tf.store import checkpoints
from continual_tf.store.results import FORMAT_VERSION
from continual_tf.store.run_folder import RunFolder

SETTINGS = {
    "lts": TINY_LTS | {"seq": "digits,glyphs", "max_steps": 25},
    "vcae": TINY_VCAE | {"seq": "digits", "classes_per_task": 5, "max_steps": 50, "method": "si", "steps_per_call": 2},
}
PACKAGES = {"lts": lts_tf, "vcae": vcae_tf}


def logged(workdir):
    points = defaultdict(list)
    for path in sorted((workdir / "tensorboard").glob("events.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    points[value.tag].append((event.step, float(tf.make_ndarray(value.tensor))))
    return points


def matrices(workdir):
    return json.loads((workdir / "results.json").read_text())["matrices"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def wait_for_step(process, workdir, step):
    while not any(int(path.name.split("-")[1]) >= step for path in workdir.glob("checkpoints/step-*")):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    def run(program):
        workdir = tmp_path_factory.getbasetemp() / f"unbroken_{program}"
        if not workdir.exists():
            PACKAGES[program].train(**SETTINGS[program], workdir=workdir)
        return workdir

    return run


@pytest.mark.parametrize(("program", "number"), [("lts", signal.SIGTERM), ("vcae", signal.SIGINT)])
def test_a_run_that_is_killed_and_stopped_equals_an_unbroken_one(tmp_path, unbroken, program, number):
    command = [*flags(SETTINGS[program]), f"--workdir={tmp_path}", "--checkpoint_seconds=0"]
    process = start(program, *command)
    wait_for_step(process, tmp_path, 10)
    while not list(tmp_path.glob("checkpoints/.*.partial")):
        assert process.poll() is None
    process.kill()  # Most likely in the middle of that write.
    process.communicate()

    process = start(program, *command)
    wait_for_step(process, tmp_path, 60)
    process.send_signal(number)
    status, output = finish(process)
    assert status == 128 + number and "Continuing from step" in output and "Stopped and saved" in output
    with interrupted_at(90):
        PACKAGES[program].train(**SETTINGS[program], workdir=tmp_path)
    PACKAGES[program].train(**SETTINGS[program], workdir=tmp_path)

    assert_same_weights(weights_of(tmp_path), weights_of(unbroken(program)))
    assert matrices(tmp_path) == matrices(unbroken(program))
    assert logged(tmp_path) == logged(unbroken(program))
    assert len(list((tmp_path / "checkpoints").iterdir())) == checkpoints.KEEP


@pytest.fixture
def finished(tmp_path, unbroken):
    return shutil.copytree(unbroken("lts"), tmp_path / "run")


def test_repeating_a_finished_command_changes_nothing(finished, capsys):
    before = snapshot(finished)
    lts_tf.train(**SETTINGS["lts"], workdir=finished)
    lts_tf.train(workdir=finished)
    assert capsys.readouterr().out.count("Already finished") == 2
    assert snapshot(finished) == before


def test_a_damaged_checkpoint_falls_back_to_the_one_before(finished, unbroken, capsys):
    newest = max((finished / "checkpoints").iterdir())
    content = bytearray(newest.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(range(200)) * 2
    newest.write_bytes(content)
    lts_tf.train(**SETTINGS["lts"], workdir=finished)
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert_same_weights(weights_of(finished), weights_of(unbroken("lts")))
    assert logged(finished) == logged(unbroken("lts"))

    for path in (finished / "checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.raises(UserError, match="Every checkpoint"):
        lts_tf.train(**SETTINGS["lts"], workdir=finished)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"seq": "glyphs,digits"}, "--seq was"),
        ({"seq": "digits"}, "only grow"),
    ],
)
def test_other_settings_are_refused(finished, change, named):
    before = snapshot(finished)
    with pytest.raises(UserError, match=named):
        lts_tf.train(**SETTINGS["lts"] | change, workdir=finished)
    assert snapshot(finished) == before


def test_a_second_process_is_refused(finished):
    with RunFolder(finished).lock():
        status, output = finish(start("lts", *flags(SETTINGS["lts"]), f"--workdir={finished}"))
    assert status == 1 and "in use by another process" in output


def test_a_full_disk_loses_nothing(finished, monkeypatch):
    def fill(file, **_):
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(finished / "checkpoints"), matrices(finished)
    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(OSError, match="No space"):
        lts_tf.train(**SETTINGS["lts"] | {"seq": "digits,glyphs,digits"}, workdir=finished, checkpoint_seconds=0)
    assert (snapshot(finished / "checkpoints"), matrices(finished)) == before


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(UserError, match=r"The loss '\w+' is (nan|-?inf) at step 2"):
        vcae_tf.train(
            **SETTINGS["vcae"] | {"steps_per_call": 1}, learning_rate=1e9, workdir=tmp_path, checkpoint_seconds=0
        )
    assert all(np.isfinite(value).all() for value in weights_of(tmp_path).values())


def test_a_task_is_added_after_the_first_one_s_data_is_gone(tmp_path, no_export):
    first = write_folder(tmp_path / "a", [f"old{index}" for index in range(9)], each=3)
    second = write_folder(tmp_path / "b", ["old0", "new1", "new2", "new3"], each=3)
    lts_tf.train(**TINY_LTS, seq=[first, second], workdir=tmp_path / "at_once")
    later = {**TINY_LTS, "workdir": tmp_path / "later", "cache_dir": tmp_path / "cache"}
    lts_tf.train(**later, seq=[first])
    shutil.rmtree(first)
    shutil.rmtree(tmp_path / "cache")
    run = lts_tf.train(**later, seq=[first, second])

    assert_same_weights(weights_of(tmp_path / "later"), weights_of(tmp_path / "at_once"))
    [(old, nothing), (gone, new)] = run.results["matrices"]["accuracy"]
    assert (nothing, gone) == (None, None) and None not in (old, new)
    assert run.call("classify", images=run.read_images(second))["probabilities"].shape == (12, 12)


def test_old_test_images_are_scored_without_their_training_images(tmp_path, no_export):
    for split in ("train", "test"):
        write_folder(tmp_path / "a" / split, ["x", "y"], each=3, first=10 * len(split))
    settings = {**TINY_VCAE, "classes_per_task": 0, "workdir": tmp_path / "run"}
    vcae_tf.train(**settings, seq=[tmp_path / "a"])
    shutil.rmtree(tmp_path / "a" / "train")
    run = vcae_tf.train(**settings, seq=[tmp_path / "a", "digits"])
    assert None not in run.results["matrices"]["log_likelihood"][1]
    assert run.layout.shape == (28, 28, 3)


def test_no_real_image_of_a_past_task_reaches_training(tmp_path, monkeypatch, no_export):
    seen, draw = [], Batches.__call__
    monkeypatch.setattr(Batches, "__call__", lambda *arguments: seen.append(draw(*arguments)) or seen[-1])
    run = lts_tf.train(**TINY_LTS, seq="digits,glyphs", replay="fixed", alignment=0, workdir=tmp_path)
    digits = {image.tobytes() for image in run.read_images("digits")}
    real = [sum(image.tobytes() in digits for image in batch["images"]) for batch in seen]
    assert real == [16] * 6 + [0] * 6
    assert any(0 in batch["tasks"] for batch in seen[6:])


def test_training_images_are_never_scored_in_place_of_lost_test_images(tmp_path):
    for split, each in (("train", 10), ("test", 2)):
        write_folder(tmp_path / "a" / split, ["x", "y"], each, first=10 * len(split))
    config = lts_tf.PROGRAM.resolve({"seq": "a", "data_dir": tmp_path})
    layout = load_tasks(config).layout
    (tmp_path / "moved").mkdir()
    moved = (tmp_path / "a").rename(tmp_path / "moved" / "a")
    config = lts_tf.PROGRAM.resolve({"seq": "a", "data_dir": moved.parent})
    assert len(load_tasks(config, layout, finished=1).test[0]) == 4
    shutil.rmtree(moved / "test")
    assert load_tasks(config, layout, finished=1).test == [None]


def test_rewind_lets_another_set_replace_an_unfinished_one(tmp_path, unbroken):
    with interrupted_at(56):
        lts_tf.train(
            **SETTINGS["lts"] | {"seq": ["digits", write_folder(tmp_path / "b", "xy", colour=False)]},
            workdir=tmp_path / "run",
        )
    assert lts_tf.load(tmp_path / "run").rewind() == "digits"
    lts_tf.train(**SETTINGS["lts"], workdir=tmp_path / "run")
    assert_same_weights(weights_of(tmp_path / "run"), weights_of(unbroken("lts")))
    assert logged(tmp_path / "run") == logged(unbroken("lts"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("program", PACKAGES)
def test_stored_runs_of_every_format_open_and_continue(tmp_path, program, version):
    workdir = shutil.copytree(ROOT / "tests" / "stored_runs" / f"format{version}_{program}", tmp_path / "run")
    package = PACKAGES[program]
    run, before = package.load(workdir), matrices(workdir)
    metric = run.results["metric"]
    again = package.load(workdir).learner.evaluate(run._tests(), thorough=False)
    for name in {metric, "reconstruction_error"} & before.keys():
        assert [scores[name] for scores in again.values()] == pytest.approx(before[name][-1], rel=1e-3)
    settings = json.loads((workdir / "config.json").read_text())["settings"]
    new = write_folder(tmp_path / "new", "xy", colour=False)
    continued = package.train(**settings | {"seq": [*settings["seq"], new], "workdir": workdir})
    assert continued.results["matrices"][metric][0][0] == before[metric][0][0]
    assert len(continued.results["tasks"]) > len(before[metric])


def test_the_spread_of_replay_may_change_for_a_new_task(tmp_path, no_export):
    settings = TINY_LTS | {"seq": "digits", "workdir": tmp_path}
    lts_tf.train(**settings, replay_spread=1.3)
    run = lts_tf.train(**settings | {"seq": "digits,glyphs"}, replay_spread=1)
    assert (run.config.replay_spread, len(run.results["tasks"])) == (1, 2)


def test_a_run_keeps_the_values_of_a_recipe_that_was_retuned_since(tmp_path, no_export):
    settings = TINY_VCAE | {"seq": "digits", "classes_per_task": 0, "recipe": "best", "workdir": tmp_path}
    vcae_tf.train(**settings, epochs=40, path_gradient=False)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["settings"]["path_gradient"]  # Now it is as 0.2.0 wrote it.
    (tmp_path / "config.json").write_text(json.dumps(stored))
    run = vcae_tf.train(**settings | {"seq": "digits,glyphs"})
    assert (run.config.epochs, run.config.path_gradient, len(run.results["tasks"])) == (40, False, 2)
    with pytest.raises(UserError, match="--epochs was 40 and is now 50, and may differ only for a task not yet begun"):
        vcae_tf.train(**settings | {"seq": "digits,glyphs"}, epochs=50)
    run = vcae_tf.train(seq="digits,glyphs,digits", workdir=tmp_path, max_steps=5)
    assert (run.results["task_ends"], run.config.width) == ([3, 6, 11], 4)
    assert run.folder.read().changes == [{"from_task": 2, "before": {"max_steps": 3}}]


def test_a_run_that_predates_a_setting_is_averaged_with_later_seeds(finished, unbroken):
    stored = json.loads((finished / "config.json").read_text())
    del stored["settings"]["temperature"]
    stored["settings"]["seed"] = 1
    (finished / "config.json").write_text(json.dumps(stored))
    [both] = groups.group(lts_tf.PROGRAM, [RunFolder(finished), RunFolder(unbroken("lts"))])
    assert both.label == "lts, fast, 2 seeds"


@pytest.mark.parametrize("program", PACKAGES)
def test_no_graph_outlives_its_run(tmp_path, program):
    def graphs():
        gc.collect()
        return sum(isinstance(each, tf.Graph) for each in gc.get_objects())

    counts = []
    for name in "ab":  # TensorFlow makes a few graphs of its own the first time.
        PACKAGES[program].train(**SETTINGS[program] | {"max_steps": 1, "seq": "digits"}, workdir=tmp_path / name)
        counts.append(graphs())
    assert counts[1] <= counts[0]
