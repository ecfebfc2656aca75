"""What every script does with its command line."""

import collections
import importlib
import inspect
import subprocess
import sys
import tomllib

import pytest

import official_bert
from official_bert.cli.flags import parse
from official_bert.settings import kind_of
from official_bert.training import hardware
from tests.support import MINI_BERT, ROOT, call, refusal, run

SCRIPTS = sorted(path.stem for path in ROOT.glob("*.py"))
CLASSIFY = ["--do_train", "--task_name=SST-2", "--data_dir=nowhere", "--output_dir=nowhere"]


def test_every_script_is_installed_as_a_command():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["scripts"] == {name: f"{name}:main" for name in SCRIPTS}
    assert project["tool"]["setuptools"]["py-modules"] == SCRIPTS


@pytest.mark.slow
def test_help_and_flag_errors_need_no_tensorflow():
    program = (
        "import importlib, sys\n"
        f"scripts = map(importlib.import_module, {SCRIPTS})\n"
        "assert all((s.main(['--help']), s.main([])) == (0, 1) for s in scripts)\n"
        "assert not {'tensorflow', 'keras', 'sklearn'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def settings_of(script):
    return inspect.getclosurevars(importlib.import_module(script).main).nonlocals["settings_type"]


def test_scripts_that_share_a_flag_give_it_one_type():
    types = collections.defaultdict(dict)
    for script in SCRIPTS:
        for name, field in settings_of(script).fields().items():
            types[name][script] = kind_of(field)
    assert list(types["init_checkpoint"]) == SCRIPTS
    assert not {name: own for name, own in types.items() if len(set(own.values())) > 1}


@pytest.mark.parametrize(
    ("script", "usual", "released"),
    [
        ("create_pretraining_data", "seed", "random_seed"),
        ("extract_features", "predict_batch_size", "batch_size"),
    ],
)
def test_a_2018_flag_also_has_the_name_that_other_scripts_use(script, usual, released):
    paths = ["--input_file=a", "--output_file=b", "--init_checkpoint=c"]
    assert parse(settings_of(script), [*paths, f"--{usual}=7"]).given(released) == 7


def test_a_path_may_start_with_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    flags = parse(
        settings_of("run_tagger"), ["--do_predict", "--predict_file=~/a", "--output_dir=~/b"]
    )
    assert (flags.predict_file, flags.output_dir) == ("/home/me/a", "/home/me/b")


def test_help_shows_the_scripts_own_flags():
    text = call("run_squad", "--help").out
    assert "--doc_stride=128" in text and "--task_name" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--do_lower=False"], "Did you mean --do_lower_case?"),
        (["--do_lower_case", "False"], "Write --do_lower_case=False"),
        (["--train_batch_size=0"], "train_batch_size"),
        (["--learning_rate=nan"], "must be finite"),
        (["--task_name=imdb"], "There is no task 'imdb'"),
        (["--use_tpu", "--distribution_strategy=mirrored"], "contradicts"),
        ([f"--init_checkpoint={MINI_BERT}", "--do_lower_case=False"], "is uncased"),
        (["--distribution_strategy=multi_worker_mirrored"], "TF_CONFIG"),
    ],
)
def test_bad_flags_are_refused(arguments, message):
    assert message in refusal("run_classifier", *CLASSIFY, *arguments)


def test_the_2018_tpu_flags_select_the_tpu(monkeypatch):
    asked = []

    def unreachable(name, zone, project):
        asked.append((name, zone, project))
        raise ValueError("no such TPU")

    monkeypatch.setattr(hardware.tf.distribute.cluster_resolver, "TPUClusterResolver", unreachable)
    tpu = {
        "use_tpu": True,
        "tpu_name": "n",
        "tpu_zone": "z",
        "gcp_project": "p",
        "num_tpu_cores": 8,
    }
    assert "No TPU could be reached (no such TPU)" in refusal("run_classifier", *CLASSIFY, **tpu)
    assert asked == [("n", "z", "p")]


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_gives_the_version(script):
    assert run(script, "--version").out == f"official_bert {official_bert.__version__}\n"


def test_a_missing_extra_is_named_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    message = refusal("export_model", init_checkpoint="none", format="onnx", export_dir=tmp_path)
    assert 'pip install "official_bert[onnx]"' in message
