"""We replace only what we wrote, keep no copy of deleted photos, and give no answer about other data."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, TINY_ANALYTIC, TINY_LTS, flags, picture, write_folder
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from test_lifelong import snapshot

import lts_tf
from continual_tf import UserError
from continual_tf.data.sequence import load_tasks
from continual_tf.store import checkpoints
from continual_tf.store.board import Board
from continual_tf.store.recorder import Recorder
from lts_tf.cli import main as run_lts


def photos(folder, classes=("cat", "dog"), first=0):
    write_folder(folder / "train", classes, each=4, first=first)
    write_folder(folder / "test", classes, each=2, first=first + 50)
    return folder


@pytest.fixture
def run(tmp_path):
    return lts_tf.train(**TINY_ANALYTIC, seq=[photos(tmp_path / "scans")], workdir=tmp_path / "run")


def again(run, *more):
    return lts_tf.train(seq=[*run.config.seq, *more], workdir=run.folder.path)


@pytest.mark.parametrize("several", [{}, {"seeds": [0, 1]}])
def test_a_report_of_the_user_s_is_found_before_training(tmp_path, several):
    (tmp_path / "report.tex").write_text("my thesis")
    with pytest.raises(UserError, match=r"report\.tex .* would be overwritten"):
        lts_tf.train(**TINY_ANALYTIC, seq="digits", workdir=tmp_path, **several)
    assert snapshot(tmp_path) == {tmp_path / "report.tex": b"my thesis"}


def test_reports_and_exports_replace_only_their_own_files(run, tmp_path):
    report = ["report", str(run.folder.path), f"--output={tmp_path / 'paper/results.html'}"]
    run_lts(report)
    run_lts(report)
    mine = [tmp_path / "paper/results.tex", run.folder.path / "report.tex", run.folder.saved_model / "serve.py"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(SystemExit, match=r"results\.tex .* would be overwritten"):
        run_lts(report)
    with pytest.raises(UserError, match="would be overwritten"):
        run.predict(tmp_path / "scans", output=mine[0])
    again(run, photos(tmp_path / "more", ["bird"], first=20)).export()
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert "more" in run.folder.report.read_text()


def test_an_export_elsewhere_writes_nothing_to_the_run(run, tmp_path, monkeypatch):
    monkeypatch.setattr(type(run.folder), "lock", None)  # As in a folder that is read-only.
    before = snapshot(run.folder.path)
    assert (run.export(tmp_path / "out") / "saved_model.pb").exists() and snapshot(run.folder.path) == before


@pytest.mark.parametrize("damaged", ["saved_model.pb", "assets.extra/run.json"])
def test_a_truncated_export_is_written_again(run, damaged):
    (run.folder.saved_model / damaged).write_bytes((run.folder.saved_model / damaged).read_bytes()[:20])
    again(run)
    assert "classify" in tf.saved_model.load(run.folder.saved_model).signatures
    assert json.loads((run.folder.saved_model / "assets.extra/run.json").read_text())["classes"] == ["cat", "dog"]


def test_the_export_follows_a_rewind(run, tmp_path, monkeypatch):
    def stop(recorder):
        recorder.save()
        raise KeyboardInterrupt

    def exported():
        return json.loads((run.folder.saved_model / "assets.extra/run.json").read_text())["classes"]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "save_if_due", stop)
        again(run, photos(tmp_path / "wrong", ["eel"], first=10))
    lts_tf.load(run.folder.path).export()
    lts_tf.load(run.folder.path).rewind()
    assert exported() == ["cat", "dog"]
    again(run, photos(tmp_path / "right", ["owl"], first=20))
    assert exported() == ["cat", "dog", "owl"]


def test_a_run_is_not_written_into_its_data_nor_learnt_as_a_class(run, tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path / "data", ["a", "b"]))
    with pytest.raises(UserError, match="would be written inside the data"):
        lts_tf.train(seq=".")
    write_folder(shutil.copytree(run.folder.path, tmp_path / "data/runs/old"), ["figures"])
    assert load_tasks(lts_tf.PROGRAM.resolve({"seq": "."})).layout.classes == ["a", "b"]


def test_a_folder_with_a_built_in_name_is_ambiguous(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "digits", ["a", "b"])
    with pytest.raises(UserError, match=r"Write \./digits for the folder, or builtin:digits"):
        lts_tf.train(seq="digits")
    assert len(load_tasks(lts_tf.PROGRAM.resolve({"seq": "./digits,builtin:digits"})).layout.classes) == 12


def pictures_in(folder):
    pngs = [path.read_bytes() for path in folder.rglob("*.png")]
    pngs += map(base64.b64decode, re.findall(r'base64,([^"]+)', (folder / "report.html").read_text()))
    for path in folder.glob("tensorboard/events.*"):
        values = [value for event in LegacyEventFileLoader(str(path)).Load() for value in event.summary.value]
        pngs += [data for value in values for data in value.tensor.string_val if data.startswith(b"\x89PNG")]
    return [np.asarray(Image.open(io.BytesIO(png)).convert("RGB")) for png in pngs]


def shows(pictures, images):
    """Whether a row of any image stands in any picture, at its own size or doubled."""
    rows = [image[14].repeat(times, 0).tobytes() for image in images for times in (1, 2)]
    return any(row in each.tobytes() for each in pictures for row in rows)


def test_deleted_photos_leave_no_copy(tmp_path, charts):
    cache, first = tmp_path / "cache", photos(tmp_path / "first")
    run = lts_tf.train(**TINY_LTS, seq=[first], workdir=tmp_path / "run", cache_dir=cache)
    images = run.read_images(first)
    run.sample(count=2)
    assert not shows(pictures_in(run.folder.path), images)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [cache, *cache.rglob("*")])
    assert any(images[0].tobytes() in content for content in snapshot(cache).values())
    run.sample(images=first, count=2)
    assert shows(pictures_in(run.folder.path), images)

    shutil.rmtree(first)
    again(run)
    assert not snapshot(cache)


def test_a_run_of_format_1_keeps_its_reading_and_loses_its_originals(tmp_path, charts):
    """The stored run learnt `old_data`, whose nested folders and 12-bit images are read otherwise today."""
    data = old_data(tmp_path / "nested")
    workdir = shutil.copytree(ROOT / "tests/stored_runs/format1_own", tmp_path / "run")
    config = json.loads((workdir / "config.json").read_text())
    config["settings"]["seq"] = config["layout"]["locations"] = [str(data)]
    (workdir / "config.json").write_text(json.dumps(config))
    images = load_tasks(lts_tf.load(workdir).config, lts_tf.load(workdir).layout, 1).test[0].images()
    (workdir / "figures").mkdir()
    Image.fromarray(images[0]).save(workdir / "figures/reconstructions_after_task_0.png")
    run_lts(["report", str(workdir), f"--output={tmp_path / 'elsewhere'}"])
    assert not shows(pictures_in(tmp_path / "elsewhere"), images)
    board = Board(workdir / "tensorboard", {})
    board.picture("reconstructions", images[0], 1)
    sizes = board.sizes()
    board.close()

    png = base64.b64encode((workdir / "figures/reconstructions_after_task_0.png").read_bytes()).decode()
    page = f'<h2>Results after the last task</h2><img alt="Reconstructions: After" src="data:image/png;base64,{png}">'
    (workdir / "report.html").write_text(page)
    lts_tf.load(workdir).rewind()
    assert not shows(pictures_in(workdir), images)

    run = lts_tf.load(workdir)
    before = run.results["matrices"]
    assert run.evaluate()["matrices"]["reconstruction_error"][0] == pytest.approx(
        before["reconstruction_error"][0], rel=1e-3
    )
    assert not shows(pictures_in(workdir), images)
    assert {path.name: path.stat().st_size for path in (workdir / "tensorboard").iterdir()} == sizes
    assert again(run, photos(tmp_path / "new", ["owl"])).layout.classes == ["Fruit", "Greens", "owl"]


def old_data(folder):
    write_folder(folder, ["Fruit/Gala", "Fruit/Kiwi", "Greens/Leek"], each=3)
    for index in range(6):
        deep = np.asarray(picture(index, colour=False)).astype(np.uint16) * 16
        Image.fromarray(deep).save(folder / f"Greens/Leek/deep{index}.tif")
    picture(9).save(folder / "Greens/Leek/new.jp2")
    return folder


def test_a_checkpoint_that_numpy_2_0_wrote_opens(run):
    [path] = run.folder.checkpoints.iterdir()
    arrays = dict(np.load(path))
    with path.open("wb") as file:
        np.lib._npyio_impl._savez(file, (), arrays | {"allow_pickle": False}, False)
    assert "allow_pickle" not in checkpoints.load(run.folder.checkpoints).values


def test_the_same_name_under_another_data_dir_is_other_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for place, first in (("here", 0), ("there", 10)):
        photos(tmp_path / place / "scans", first=first)
    lts_tf.train(**TINY_ANALYTIC, seq="scans", data_dir="here")
    with pytest.raises(UserError, match=r"there/scans holds other images"):
        lts_tf.train(**TINY_ANALYTIC, seq="scans", data_dir="there")


def test_a_folder_that_has_grown_is_not_called_finished(run, tmp_path):
    write_folder(tmp_path / "scans/train", ["owl"], each=3, first=20)
    with pytest.raises(UserError, match=r"had 8 training images and has 11; new classes: owl.* --seq=.*scans,NEW"):
        again(run)


def test_another_test_set_is_not_scored_in_place_of_the_first(run, tmp_path, capsys):
    before = run.results["matrices"]
    (tmp_path / "scans/test/cat/0.png").unlink()
    with pytest.raises(UserError, match="No task's test images were found as they were"):
        run.evaluate()
    assert run.results["matrices"] == before
    run_lts(
        flags({"seq": f"{tmp_path / 'scans'},{photos(tmp_path / 'more', ['owl'], 20)}", "workdir": run.folder.path})
    )
    assert run.results["summary"]["accuracy"]["forgetting"] is None
    assert re.search(rf"scans +{100 * before['accuracy'][0][0]:.2f} \(old\)", capsys.readouterr().out)


def test_a_renamed_class_keeps_its_output(run, tmp_path, capsys):
    for split in ("train", "test"):
        (tmp_path / "scans" / split / "dog").rename(tmp_path / "scans" / split / "puppy")
    assert run._tests()[0].labels.tolist() == [0, 1, 0, 1]
    assert "puppy is dog" in capsys.readouterr().err


def test_read_images_never_shifts_against_the_files(run, tmp_path):
    folder = write_folder(tmp_path / "new", [""], each=3)
    np.testing.assert_array_equal(run.read_images(folder / "2.png"), run.read_images(folder)[2:])
    (folder / "1.png").write_text("broken")
    with pytest.raises(UserError, match=r"1\.png.*names=True"):
        run.read_images(folder)
    images, names = run.read_images(folder, names=True)
    assert names == ["0.png", "2.png"] and np.array_equal(images[1], picture(2))


def test_later_images_take_the_run_s_scale(tmp_path):
    for name, level in (("set/a/0", 4095), ("set/a/1", 3000), ("set/b/0", 9), ("set/b/1", 0), ("dark", 803)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((28, 28), level, np.uint16)).save(tmp_path / f"{name}.png")
    run = lts_tf.train(**TINY_ANALYTIC, seq=[tmp_path / "set"], workdir=tmp_path / "run")
    assert set(lts_tf.load(run.folder.path).read_images(tmp_path / "dark.png").ravel()) == {50}
