"""The commands, the report, and what users get wrong."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, TINY_LTS, TINY_VCAE, flags, write_folder
from PIL import Image

import lts_tf
from continual_tf import UserError
from continual_tf.commands import dry_run, flag_parsing
from continual_tf.program import Method
from lts_tf.cli import main as run_lts
from lts_tf.learner import LtsLearner
from vcae_tf.cli import main as run_vcae

HOSTILE = "=1+2 <img src=x> $a_b^$ & 50%"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sed=1", "Did you mean 'seed'"),
        ("--recipe=fats", "Did you mean 'fast'"),
        ("--method=mergen", "Did you mean 'mergan'"),
        ("--experiment=tabel2", "Did you mean 'table2'"),
        ("evaluate", "Did you mean 'eval'"),
        ("--epochs=0", "at least 1"),
        ("--epochs=ten", "epochs"),
        ("--beta1=nan", "at least 0"),
        ("--seq=", "one or more tasks"),
        ("--seq=digits,,glyphs", "single commas"),
        ("train --seq=digits glyphs", "Unexpected argument"),
        ("--seq=digits glyphs", "separated by commas"),
        ("--seeds=0,0", "different whole numbers"),
        ("--classifier=p,3", "channel counts"),
        ("--flagfile=nowhere", "does not exist"),
        ("eval", "needs --workdir"),
        ("eval --workdir=nowhere", "not a run folder"),
        ("report --workdir=nowhere", "not a run folder"),
        ("export --workdir=x --epochs=2", "does not apply"),
        ("--seq=digits --mode=unsupervised --extra_metrics=bound", "needs a run with labels"),
        ("--seq=digits --beta2=1", "can do nothing in this run: it needs --joint_elbo"),
        ("--seq=digits --method=none --generator_rate=1", "it needs --teacher=gan"),
        ("--seq=digits --mode=unsupervised --novae_loss", "needs labels"),
        ("--seq=digits --method=lgm --novae_loss", "cannot be the teacher"),
        ("--seq=digits --components=3", "it needs another method"),
        ("--seq=digits --class_level=top", "1, 2, ... or leaf"),
        ("--seq=digits --image_size=224", "at most 128"),
        ("--seq=digits --features=dino", "not a known name"),
        ("predict --workdir=x", "needs --images"),
        ("--seq=digits --mixed_ranges", "end in tanh"),
    ],
)
def test_mistakes_end_before_anything_is_written(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        run_lts(arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("program", ["lts", "vcae"])
def test_help_and_the_list_of_experiments_do_not_import_tensorflow(program):
    code = f"import sys; from {program}_tf.cli import main; main(['-h']); main(['--experiment=list']);"
    code += "print(list(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "--classes_per_task" in output and "Cost:" in output
    assert "'tensorflow'" not in output


def test_flagfiles_as_editors_save_them(tmp_path):
    path = tmp_path / "my.flags"
    path.write_bytes('\ufeff# Mine\r\n --seq="digits, my photos" \r\n\r\n--epochs 3  # few\r\n--noprojection'.encode())
    _, given = flag_parsing.parse(lts_tf.PROGRAM, [f"--flagfile={path}", "--epochs=4"])
    assert given == {"seq": ["digits", "my photos"], "epochs": 4, "projection": False}
    path.write_text("""--seq="batch # 1"  # a comment\n--workdir=runs#2\n--data_dir = 'a --b'\n--profile # on""")
    _, given = flag_parsing.parse(lts_tf.PROGRAM, [f"--flagfile={path}"])
    assert given == {"seq": ["batch # 1"], "workdir": "runs#2", "data_dir": "a --b", "profile": True}
    path.write_text(f"--flagfile={path}")
    with pytest.raises(UserError, match="includes itself"):
        flag_parsing.parse(lts_tf.PROGRAM, [f"--flagfile={path}"])


def test_a_folder_of_other_files_is_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(SystemExit, match="would be overwritten"):
        run_lts([f"--workdir={tmp_path}"])


def test_dry_run_trains_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_vcae(["--dry_run", "--seq=digits"])
    output = capsys.readouterr().out
    assert all(part in output for part in ("epochs = 20", "Task 9: digits[9]", "shared 16,930", "Estimated"))
    assert re.search(r"Task 0: digits\[0\], \d+ training images, \d+ to score", output)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_dry_run_does_not_claim_to_have_saved(monkeypatch, capsys):
    monkeypatch.setattr(dry_run._Stopwatch, "stepped", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        run_vcae(["--dry_run", "--seq=digits"])
    assert "saved" not in capsys.readouterr().err


def test_seeds_baselines_and_the_report_keep_names_as_text(tmp_path, capsys, charts):
    data, runs = write_folder(tmp_path / HOSTILE, ["a", "b"]), tmp_path / "runs"
    settings = flags(TINY_VCAE | {"classes_per_task": 0, "seq": data, "workdir": runs, "max_steps": 1})
    run_vcae([*settings, "--seeds=0,1", "--baselines=none"])
    assert "±" in capsys.readouterr().out
    run_vcae(["report", f"--workdir={runs}", f"--output={tmp_path / 'all.html'}"])

    page = (tmp_path / "all.html").read_text()
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png')
    assert (
        r"=1+2 \textless{}img src=x\textgreater{} \$a\_b\textasciicircum{}\$ \& 50\%"
        in (tmp_path / "all.tex").read_text()
    )
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    finals = [
        json.loads((runs / f"seed_{seed}/results.json").read_text())["summary"]["log_likelihood"]["mean"]
        for seed in (0, 1)
    ]
    assert rows[0]["task"] == f"'{HOSTILE}"
    assert (float(rows[0]["mean"]), float(rows[0]["standard_deviation"])) == pytest.approx(
        (np.mean(finals), np.std(finals, ddof=1))
    )
    assert {row["run"] for row in rows} == {"vcae, original, 2 seeds", "none, original, 2 seeds"}


def test_an_experiment_is_shown_beside_the_paper_and_the_subcommands_work(tmp_path, capsys):
    workdir = f"--workdir={tmp_path / 'run'}"
    run_lts(
        [
            "--experiment=table2",
            "--method=lts",
            "--seq=digits,glyphs",
            *flags(TINY_LTS | {"max_steps": 8}),
            workdir,
            "--profile",
            "--steps_per_call=8",
        ]
    )
    output = capsys.readouterr().out
    assert "backward transfer" in output and "published" not in output
    shutil.copytree(tmp_path / "run", tmp_path / "as_in_the_paper")
    config = json.loads((tmp_path / "run/config.json").read_text())
    config["settings"]["seq"] = ["mnist", "fashion_mnist"]
    (tmp_path / "as_in_the_paper/config.json").write_text(json.dumps(config))
    run_lts(["report", str(tmp_path / "as_in_the_paper")])
    assert "published: LTS & 98.51 & 91.49 & 95.00" in (tmp_path / "as_in_the_paper/report.tex").read_text()
    assert list(tmp_path.glob("run/tensorboard/plugins/profile/*/*.xplane.pb"))

    before = lts_tf.load(tmp_path / "run").results["matrices"]
    run_lts(["eval", workdir, "--stochastic_test"])
    after = lts_tf.load(tmp_path / "run").results["matrices"]
    assert after["accuracy"] == before["accuracy"] and None not in after["stochastic_accuracy"][-1]
    assert "stochastic_accuracy" in (tmp_path / "run/report.csv").read_text()

    run_lts(["sample", workdir, f"--images={write_folder(tmp_path / 'mine', [''], each=2)}", "--count=12"])
    sizes = {path.stem: Image.open(path).size for path in tmp_path.glob("run/figures/own_*")}
    assert {name: width for name, (width, _) in sizes.items()} == {
        "own_samples": 12 * 58,
        "own_reconstructions": 2 * 58,
        "own_interpolations": 12 * 58,
        "own_traversals_task_1": 12 * 58,
    }
    with pytest.raises(SystemExit, match="not an export of ours"):
        run_lts(["export", workdir, f"--output={tmp_path / 'mine'}"])
    with pytest.raises(SystemExit, match="made by run_lts"):
        run_vcae(["eval", workdir])


def test_eval_adds_the_thorough_likelihood(tmp_path):
    data = write_folder(tmp_path / "data", [""], colour=False)
    run_vcae(flags(TINY_VCAE | {"seq": data, "workdir": tmp_path / "run"}))
    run_vcae(["eval", f"--workdir={tmp_path / 'run'}"])
    matrices = json.loads((tmp_path / "run/results.json").read_text())["matrices"]
    assert matrices["log_likelihood_5000"][0][0] == pytest.approx(matrices["log_likelihood"][0][0], abs=1)


@pytest.mark.parametrize(("log_stddev", "least", "most"), [(-20, -0.001, 0.001), (0, 10, float("inf"))])
def test_drawn_weights_cost_likelihood_as_the_posterior_widens(tmp_path, log_stddev, least, most):
    data = write_folder(tmp_path / "data", [""], colour=False)
    settings = {"method": "vcl", "initial_log_stddev": log_stddev, "score_drawn_weights": True}
    run_vcae(flags(TINY_VCAE | settings | {"seq": data, "workdir": tmp_path / "run"}))
    matrices = json.loads((tmp_path / "run/results.json").read_text())["matrices"]
    assert least < matrices["log_likelihood"][0][0] - matrices["log_likelihood_drawn"][0][0] < most


def test_a_method_of_one_s_own(tmp_path, monkeypatch):
    class Mine(LtsLearner):
        def steps(self, task):
            return {"student": 7}

    monkeypatch.setitem(lts_tf.PROGRAM.methods, "mine", Method(Mine, {"teacher": "decoder"}))
    assert lts_tf.train(**TINY_LTS, seq="digits", method="mine", workdir=tmp_path).results["task_ends"] == [7]
