"""The settings that a run chooses for a small training set."""

import dataclasses
import re
import shutil

import numpy as np
import pytest

import official_bert
from official_bert.checkpoints.source import ModelSource, open_model
from official_bert.modeling import BertConfig
from official_bert.tasks import settings_type
from official_bert.tasks.classification.head_start import names_as_texts
from official_bert.training import defaults
from tests.support import FIXTURES, MINI_BERT, refusal, run, untraced
from tests.tasks.classification.sample import write_table
from tests.tasks.sample import largest_difference, weights_in

SENTENCE_MODEL = FIXTURES / "peer_heads" / "embedder"
TRAINED = open_model(MINI_BERT)


def chosen(examples, width=768, **given):
    config = BertConfig(10, hidden_size=width, num_attention_heads=2)
    return defaults.for_few_examples(settings_type("classification").of(given), config, examples)


@pytest.mark.parametrize(
    ("task", "given", "model", "chooses"),
    [
        ("classification", {}, TRAINED, True),
        ("tagging", {"train_batch_size": 8}, TRAINED, True),
        ("question_answering", {}, TRAINED, True),
        ("classification", {"learning_rate": 5e-5}, TRAINED, False),
        ("tagging", {"num_train_epochs": 3}, TRAINED, False),
        ("classification", {"task_name": "RTE"}, TRAINED, False),
        ("question_answering", {"vocab_file": "a", "bert_config_file": "b"}, TRAINED, False),
        ("classification", {}, ModelSource(), False),
        ("pretraining", {}, TRAINED, False),
    ],
)
def test_given_flags_and_2018_commands_are_left_alone(task, given, model, chooses):
    assert defaults.may_choose(settings_type(task).of(given), model) == chooses


def test_fewer_examples_get_more_epochs_and_narrower_models_a_higher_rate():
    assert chosen(5000) == {}
    epochs = [chosen(count)["num_train_epochs"] for count in (100, 500, 1000, 4999)]
    assert epochs == sorted(set(epochs), reverse=True) and epochs[-1] >= 3
    rates = [chosen(500, width)["learning_rate"] for width in (128, 384, 768, 1024)]
    assert rates == sorted(set(rates), reverse=True)


def test_a_short_run_warms_up_for_longer():
    assert [chosen(count)["warmup_proportion"] for count in (20, 480, 4000)] == [0.5, 0.5, 0.2]


def test_a_batch_is_no_larger_than_the_training_set_unless_it_is_given():
    assert chosen(7)["train_batch_size"] == 7
    assert "train_batch_size" not in chosen(7, train_batch_size=32)


def test_only_names_that_are_words_count_as_examples():
    names = ["lost_card", "7", "B2", "TopUp-failed?", "kırık"]
    assert names_as_texts(names) == {0: "lost card", 3: "Top Up failed", 4: "kırık"}


@pytest.mark.slow
def test_the_printed_flags_give_the_same_model_which_every_format_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "_MOST_EPOCHS", 3)
    monkeypatch.setattr(defaults, "_MOST_RATE", 1e-5)  # this random model's vectors barely differ
    rows = [(f"{word} " * 8 + other, word) for word in "ab" for other in "cdefg"]
    table = write_table(tmp_path / "a.csv", ["text", "label"], rows)
    base = shutil.copytree(SENTENCE_MODEL, tmp_path / "base")
    (base / "1_Pooling" / "config.json").write_text('{"pooling_mode": "mean"}')
    flags = {"init_checkpoint": base, "train_file": table, "max_seq_length": 12}
    first, second = tmp_path / "first", tmp_path / "second"
    with untraced():
        shown = run("run_classifier", "--do_train", **flags, output_dir=first).out
        printed = re.search("Chosen for this model and data: (.*)", shown)[1].split()
        assert {"--classifier_pooling=mean", "--head_init=probe"} < set(printed)
        again = run("run_classifier", "--do_train", *printed, **flags, output_dir=second)
        assert "Chosen" not in again.out
        assert largest_difference(weights_in(first), weights_in(second)) == 0
        # A run keeps its choices, whatever the rules have become.
        monkeypatch.setattr(defaults, "_MOST_EPOCHS", 9)
        assert "already ended" in run("run_classifier", "--do_train", **flags, output_dir=first).out

        model, texts = official_bert.load(first), [text for text, _ in rows] + [""]
        answers = model(texts)
        assert [answer["label"] for answer in answers[:-1]] == [label for _, label in rows]
        for format in ("huggingface", "tf1"):
            model.export(tmp_path / format, format=format)
            exported = official_bert.load(tmp_path / format, max_seq_length=12)
            config = model.encoder.config
            deeper = {
                "num_hidden_layers": config.num_hidden_layers + 1,
                "classifier_pooling": "cls",
            }
            assert exported.encoder.config == dataclasses.replace(config, **deeper)
            ours, theirs = (
                [[*a["probabilities"].values()] for a in found]
                for found in (answers, exported(texts))
            )
            np.testing.assert_allclose(theirs, ours, atol=1e-5)


def test_use_gpu_does_not_suggest_a_tpu():
    message = refusal("run_classifier", "--use_gpu")
    assert "tpu" not in message and "Every GPU" in message
