"""Every objective on the one loop: resumed, distributed, evaluated, continued and fine-tuned."""

import functools
import json
import random
import shutil

import numpy as np
import pytest

import official_bert
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.source import open_model
from tests.family_support import write_folder
from tests.samples import MINI, WORDS, write_config, write_sst2
from tests.support import MINI_BERT, read_results, refusal, run

pytestmark = pytest.mark.usefixtures("eager_steps")

TRAIN = {
    "do_train": True,
    "train_batch_size": 6,
    "num_train_steps": 2,
    "num_warmup_steps": 0,
    "learning_rate": 1e-3,
    "save_checkpoints_steps": 1,
    "distribution_strategy": "one_device",
}
EVALUATE = {"do_eval": True, "eval_batch_size": 5, "max_eval_steps": 2}
# The parts of each total loss, with their weights.
LOSSES = {
    "roberta": {"masked_lm_loss": 1},
    "albert": {"masked_lm_loss": 1, "sentence_order_loss": 1},
    "spanbert": {"masked_lm_loss": 1, "span_boundary_loss": 1},
    "electra": {"masked_lm_loss": 1, "replaced_token_loss": 50},
    "no_next_sentence": {"masked_lm_loss": 1},
    "left_to_right": {"next_token_loss": 1},
}


class Runs:
    def __init__(self, folder):
        self.folder, self.corpus, draw = folder, folder / "corpus.txt", random.Random(0)
        sentences = (" ".join(draw.choices(WORDS, k=draw.randint(2, 9))) for _ in range(60))
        self.corpus.write_text(
            "".join(s + "\n" * (1 + (n % 6 == 5)) for n, s in enumerate(sentences))
        )
        self.config = write_config(folder / "config.json", num_hidden_layers=1)
        self.records, self.model = functools.cache(self._records), functools.cache(self._model)

    def _records(self, objective, model=MINI_BERT):
        path = self.folder / f"{objective}-{model.name}.records"
        flags = {"init_checkpoint": model, "max_seq_length": 24, "dupe_factor": 1}
        run(
            "create_pretraining_data",
            **flags,
            objective=objective,
            input_file=self.corpus,
            output_file=path,
        )
        return path

    def from_scratch(self, objective):
        files = {"bert_config_file": self.config, "vocab_file": MINI_BERT / "vocab.txt"}
        sized = {"generator_size": 0.5} if objective == "electra" else {}
        return {
            **TRAIN,
            **files,
            **sized,
            "objective": objective,
            "input_file": self.records(objective),
        }

    def _model(self, objective):
        folder = self.folder / objective
        run("run_pretraining", **self.from_scratch(objective), **EVALUATE, output_dir=folder)
        return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("objectives"))


def weights(folder, step=2):
    saved = Bundle(f"{folder}/model.ckpt-{step}")
    return {name: saved.read(name) for name in saved.shapes if name != "global_step"}


def differences(first, second):
    assert first.keys() == second.keys()
    return np.array([np.abs(first[name] - second[name]).max() for name in first])


@pytest.mark.parametrize("objective", LOSSES)
def test_it_resumes_exactly_and_is_known_from_output_dir(runs, objective, tmp_path):
    unbroken, records = runs.model(objective), runs.records(objective)
    later = shutil.ignore_patterns("*-2.*", "eval_results.txt")
    folder = shutil.copytree(unbroken, tmp_path / "stopped", ignore=later)
    result = run("run_pretraining", **TRAIN, input_file=records, output_dir=folder)
    assert "Continuing from step 1" in result.out
    assert not differences(weights(folder), weights(unbroken)).any()
    assert differences(weights(folder), weights(folder, 1)).all()  # all that is stored is trained

    other = {"seed": 1, "distribution_strategy": "one_device"}
    run("run_pretraining", **EVALUATE, **other, input_file=records, output_dir=folder)
    scores = read_results(folder)
    assert scores == read_results(unbroken)
    assert {name for name in scores if name.endswith("_loss")} == set(LOSSES[objective])
    total = sum(weight * scores[name] for name, weight in LOSSES[objective].items())
    assert scores["loss"] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize("objective", LOSSES)
def test_two_replicas_make_the_same_updates_as_one(runs, objective, tmp_path):
    flags = runs.from_scratch(objective) | {"distribution_strategy": "mirrored"}
    run("run_pretraining", **flags, output_dir=tmp_path)
    assert differences(weights(tmp_path), weights(runs.model(objective))).max() < 1e-5


@pytest.mark.parametrize(
    ("made_for", "objective"),
    [
        ("bert", "albert"),
        ("bert", "roberta"),
        ("albert", "bert"),
        ("roberta", "bert"),
        ("albert", "electra"),
    ],
)
def test_records_of_the_wrong_kind_are_refused(runs, made_for, objective, tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "input_file": runs.records(made_for), **TRAIN}
    message = refusal("run_pretraining", **flags, objective=objective, output_dir=tmp_path / "out")
    assert f"{flags['input_file']} holds records for --objective={made_for}" in message
    assert f"create_pretraining_data.py --objective={objective}" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("objective", "change", "message"),
    [
        ("roberta", {"objective": "spanbert"}, "was roberta pretraining, now spanbert"),
        ("no_next_sentence", {"objective": "bert"}, "was no_next_sentence pretraining"),
        ("electra", {"generator_size": 0.25}, "generator_size was 0.5"),
        ("roberta", {"generator_size": 0.25}, "--generator_size is for --objective=electra"),
    ],
)
def test_a_run_does_not_go_on_with_another_objective(runs, objective, change, message):
    flags = runs.from_scratch(objective) | change
    assert message in refusal("run_pretraining", **flags, output_dir=runs.model(objective))


@pytest.mark.parametrize("objective", ["electra", "spanbert"])
def test_a_model_without_the_head_is_trained_but_not_scored(runs, objective, tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "objective": objective, "output_dir": tmp_path}
    flags["input_file"] = runs.records("roberta")
    assert "no trained head" in refusal("run_pretraining", **flags, **EVALUATE)
    run("run_pretraining", **flags, **TRAIN | {"num_train_steps": 1})
    trained, pooler = weights(tmp_path, 1), "bert/pooler/dense/kernel"
    np.testing.assert_array_equal(trained[pooler], MINI.weights.read(pooler))
    assert ("cls/predictions/output_bias" in trained) == (objective == "spanbert")


def fine_tuned(model, folder):
    flags = {"task_name": "SST-2", "data_dir": write_sst2(folder / "data", 8), "learning_rate": 0}
    flags |= {"train_batch_size": 8, "num_train_epochs": 1, "distribution_strategy": "one_device"}
    run("run_classifier", "--do_train", **flags, init_checkpoint=model, output_dir=folder)
    return folder


def test_fine_tuning_and_load_get_the_discriminator(runs, tmp_path):
    pretrained, tuned = (
        weights(runs.model("electra")),
        weights(fine_tuned(runs.model("electra"), tmp_path), 1),
    )
    assert not any(name.startswith(("generator", "cls")) for name in tuned)
    encoder = [name for name in pretrained if name.startswith("bert/")]
    assert encoder and all(np.array_equal(pretrained[name], tuned[name]) for name in encoder)
    assert official_bert.load(runs.model("electra"))(WORDS[0]).shape == (MINI.config.hidden_size,)
    assert "objective" not in json.loads((tmp_path / "official_bert.json").read_text())


def sees_later_tokens(folder):
    ids = np.array([[5, 6, 7, 8], [5, 6, 7, 9]])
    hidden = official_bert.load(folder).encoder({"input_ids": ids})["sequence_output"].numpy()
    assert not np.allclose(hidden[0, 3], hidden[1, 3], atol=1e-6)
    return not np.allclose(hidden[0, :3], hidden[1, :3], atol=1e-6)


def test_left_to_right_stays_so_until_another_objective_is_asked_for(runs, tmp_path):
    model = runs.model("left_to_right")
    assert not sees_later_tokens(model)
    assert not sees_later_tokens(fine_tuned(model, tmp_path / "tuned"))
    flags = {**TRAIN, "init_checkpoint": model, "input_file": runs.records("roberta")}
    run("run_pretraining", **flags, objective="roberta", output_dir=tmp_path / "both")
    assert sees_later_tokens(tmp_path / "both")


def test_a_new_run_on_masked_records_is_berts_whatever_made_the_model(runs, tmp_path):
    flags = {"init_checkpoint": runs.model("electra"), "input_file": runs.records("bert")}
    run("run_pretraining", **flags, **TRAIN, **EVALUATE, output_dir=tmp_path)
    assert "next_sentence_loss" in read_results(tmp_path)
    assert "objective" not in json.loads((tmp_path / "official_bert.json").read_text())


@pytest.mark.parametrize(
    ("family", "objective"),
    [
        ("roberta", "albert"),
        ("distilbert", "bert"),
        ("albert", "spanbert"),
        ("modernbert", "electra"),
    ],
)
def test_another_family_is_pretrained_further(runs, family, objective, tmp_path):
    model = write_folder(tmp_path / family, family, "ForMaskedLM")
    flags = {**TRAIN, "num_train_steps": 1, "init_checkpoint": model, "objective": objective}
    out = tmp_path / "out"
    run("run_pretraining", **flags, input_file=runs.records(objective, model), output_dir=out)
    name, before = "bert/embeddings/word_embeddings", open_model(model)
    assert 0 < np.abs(weights(out, 1)[name] - before.weights.read(name)).max() < 0.01
    assert open_model(out).tokenizer().cuts_like(before.tokenizer())
