"""Real processes: killed ones, and two workers. `KILLS=20 pytest ...` kills more often."""

import json
import os
import random
import re
import subprocess
import sys
import time

import numpy as np
import pytest

from official_bert.checkpoints.formats.bundle import Bundle, numbered_bundles
from tests.samples import write_config, write_pretraining_records, write_sst2
from tests.support import MINI_BERT, ROOT, read_results, run

KILLS = int(os.environ.get("KILLS", 2))
SCRIPT = ROOT / "run_pretraining.py"
ISOLATED = ["unshare", "--map-root-user", "--net"]


def one_layer(folder, dropout=0.0):
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), dropout)
    config = write_config(folder / "config.json", num_hidden_layers=1, **rates)
    return [f"--bert_config_file={config}", f"--vocab_file={MINI_BERT / 'vocab.txt'}"]


@pytest.fixture
def flags(tmp_path):
    return [
        f"--input_file={write_pretraining_records(tmp_path / 'records', count=41)}",
        *("--do_train", "--train_batch_size=7", "--num_warmup_steps=2", "--learning_rate=1e-3"),
    ]


@pytest.fixture
def dropout(tmp_path):
    return one_layer(tmp_path, dropout=0.1)


def largest_difference(first, second, step):
    ours, theirs = (Bundle(f"{folder}/model.ckpt-{step}") for folder in (first, second))
    return max(np.abs(ours.read(name) - theirs.read(name)).max() for name in ours.shapes)


def saved_step(folder):
    return max(numbered_bundles(f"{folder}/resume/state"), default=0)


def is_saving(folder):
    return any(".tempstate" in n for f in (folder, folder / "resume") for n in os.listdir(f))


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(flags, dropout, tmp_path):
    steps, folder, draw = 30 * KILLS, tmp_path / "killed", random.Random(0)
    flags += [*dropout, f"--num_train_steps={steps}"]
    command = [sys.executable, SCRIPT, *flags, "--save_checkpoints_steps=2"]
    command += [f"--output_dir={folder}"]
    for kill in range(KILLS):
        start = saved_step(folder)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and saved_step(folder) == start:
                time.sleep(0.002)
            time.sleep(draw.uniform(0, 0.05))
            while kill % 2 and process.poll() is None and not is_saving(folder):
                pass  # every second kill aims at a half-written checkpoint
            process.kill()
        assert process.returncode == -9
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Continuing from step" in done.stdout and not is_saving(folder)
    run("run_pretraining", *flags, output_dir=tmp_path / "unbroken")
    assert largest_difference(folder, tmp_path / "unbroken", steps) == 0


@pytest.fixture
def two_workers():
    if subprocess.run(" ".join([*ISOLATED, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("workers listen on every interface, so they need `unshare --net`")

    def launch(*flags, kill_after=None, script=SCRIPT):
        command = [*ISOLATED, sys.executable, ROOT / "tests/training/workers.py"]
        command += [f"--kill_after={kill_after}"] if kill_after else []
        command += [script, "--distribution_strategy=multi_worker_mirrored", *flags]
        # Workers compile with XLA's defaults, as a user's run does, and not with conftest.py's.
        environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
        environment["PYTHONPATH"] = str(ROOT)
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    return launch


def test_two_workers_train_and_evaluate_as_one_device(flags, two_workers, tmp_path):
    flags += [
        "--num_train_steps=6",
        "--do_eval",
        "--eval_batch_size=5",
        flags[0].replace("input", "eval", 1),
        *one_layer(tmp_path),
    ]
    ends = two_workers(*flags, "--gradient_accumulation_steps=2", f"--output_dir={tmp_path}/two")
    assert [status for status, _ in ends] == [0, 0], ends
    run("run_pretraining", *flags, output_dir=tmp_path / "one")
    assert largest_difference(tmp_path / "two", tmp_path / "one", 6) < 1e-5
    assert read_results(tmp_path / "two") == pytest.approx(read_results(tmp_path / "one"), abs=1e-5)
    assert len(list((tmp_path / "two").glob("events.*"))) == 1


def test_a_run_that_loses_a_worker_ends_as_an_unbroken_one(flags, dropout, two_workers, tmp_path):
    flags += [*dropout, "--num_train_steps=60", "--save_checkpoints_steps=5"]
    lost = tmp_path / "lost"
    survivor, _ = two_workers(*flags, f"--output_dir={lost}", kill_after=lost / "checkpoint")
    assert survivor[0] == 1 and "Run the same command on every" in survivor[1], survivor
    assert "Traceback" not in survivor[1] and 0 < saved_step(lost) < 60
    for status, errors in two_workers(*flags, f"--output_dir={lost}"):
        # TensorFlow 2.20 announces its server at any log level.
        errors = re.sub(r".*(absl::InitializeLog|Started server).*\n", "", errors)
        assert (status, errors) == (0, "")
    # Two logical devices draw the same dropout masks as two workers.
    run("run_pretraining", *flags, distribution_strategy="mirrored", output_dir=tmp_path / "whole")
    assert largest_difference(lost, tmp_path / "whole", 60) < 1e-5


def test_two_workers_fine_tune_under_xla_keep_the_best_predict_and_export(two_workers, tmp_path):
    rows = write_sst2(tmp_path / "data", count=41) / "dev.tsv"
    predict = ["--do_predict", f"--predict_file={rows}"]
    ends = two_workers(
        *(*one_layer(tmp_path), "--do_train", f"--train_file={rows}", *predict),
        *("--max_seq_length=16", "--train_batch_size=8", "--keep_best", "--learning_rate=1e-3"),
        *("--xla", "--iterations_per_loop=4", f"--export_dir={tmp_path}/served"),
        f"--output_dir={tmp_path}/two",
        script=ROOT / "run_classifier.py",
    )
    assert [status for status, _ in ends] == [0, 0], ends
    assert os.listdir(tmp_path / "served") == ["1"]
    run("run_classifier", *predict, init_checkpoint=tmp_path / "two", output_dir=tmp_path / "one")
    ours, alone = (np.loadtxt(tmp_path / name / "test_results.tsv") for name in ("two", "one"))
    np.testing.assert_allclose(ours, alone, atol=1e-5)
