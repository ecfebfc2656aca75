"""A setting in a Hugging Face folder is honoured, and kept by fine-tuning, or refused by name."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert import BertError
from official_bert.batching.layouts import CompactLayout, pack
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.export.signatures import Served
from official_bert.tasks.model import stored_task
from tests.family_support import write_folder
from tests.fixtures.formats.version_3 import record
from tests.support import FIXTURES, refusal
from tests.task_support import PEERS

pytestmark = pytest.mark.usefixtures("eager_steps")

CLASSIFIER = FIXTURES / "transformers" / "classifier"
LONG = " ".join("abcdefghijklmnopqrstuvwxy")
ROWS = [{"text": "a b", "label": "no"}, {"text": "c d", "label": "yes"}] * 2


def changed(tmp_path, source=CLASSIFIER, **contents):
    """A copy, in which each keyword adds keys to the JSON file of its name."""
    folder = shutil.copytree(source, tmp_path / "model")
    for name, keys in contents.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))
    return folder


def fine_tuned(folder, **settings):
    output_dir = folder.parent / "tuned"
    settings |= {"train_batch_size": 4, "num_train_epochs": 1, "max_seq_length": 16}
    official_bert.train(
        "classification", ROWS, init_checkpoint=folder, output_dir=output_dir, **settings
    )
    return output_dir


def laid_out(model, *texts):
    examples, _ = encode_texts(model.tokenizer, [texts], 8)
    tokens = model.tokenizer.convert_ids_to_tokens(examples.token_ids.tolist())
    return " ".join(tokens), examples.segment_ids.tolist()


@pytest.mark.slow
def test_a_regression_of_several_outputs_is_refused_but_can_be_fine_tuned(tmp_path):
    folder = changed(tmp_path, config={"problem_type": "regression"})
    with pytest.raises(BertError, match="problem_type is regression with 3 outputs"):
        official_bert.load(folder)
    flags = {"init_checkpoint": folder, "output_dir": tmp_path / "out", "data_dir": tmp_path}
    assert "problem_type" in refusal("run_classifier", "--do_eval", task_name="MNLI", **flags)
    assert official_bert.load(fine_tuned(folder)).labels == ["no", "yes"]


@pytest.mark.slow
def test_truncation_segments_and_dropout_last_through_fine_tuning_and_export(tmp_path):
    inputs = {"truncation_side": "left", "model_input_names": ["input_ids", "attention_mask"]}
    folder = changed(tmp_path, tokenizer_config=inputs, config={"classifier_dropout": 0.25})
    tuned = fine_tuned(folder)
    assert json.loads((tuned / "official_bert.json").read_text())["format_version"] == 3
    official_bert.load(tuned).export(tmp_path / "theirs", "huggingface")
    for model in map(official_bert.load, (folder, tuned, tmp_path / "theirs")):
        assert laid_out(model, LONG, None)[0] == "[CLS] t u v w x y [SEP]"
        assert laid_out(model, LONG, "a b c") == ("[CLS] w x y [SEP] b c [SEP]", [0] * 8)
        assert model.encoder.config.classifier_dropout == 0.25 and model.encoder.config.is_plain


def test_the_side_of_truncation_can_come_from_tokenizer_json(tmp_path):
    folder = changed(tmp_path, PEERS / "embedder", tokenizer={"truncation": {"direction": "Left"}})
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings.pop("truncation_side", None)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert open_model(folder).tokenizer().truncates_left


@pytest.mark.slow
def test_a_served_model_truncates_on_the_same_side(tmp_path):
    folder = changed(tmp_path, tokenizer_config={"truncation_side": "left"})
    stored = stored_task(open_model(folder).resolved(Overrides()).with_metadata(text_pair=True))
    serve = stored.task.signatures(Served(stored.network, stored.model))["serving_default"]
    first, second = [LONG, LONG, "a", LONG], ["", "a b", LONG, LONG[::-1]]
    found = serve(text=tf.constant(first), text_b=tf.constant(second))["probabilities"]
    expected = [
        list(a["probabilities"].values()) for a in official_bert.load(folder)(first, second)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    its_end = official_bert.load(CLASSIFIER)(LONG[-27:])["probabilities"]  # the last 14 pieces
    np.testing.assert_allclose(found[0], list(its_end.values()), atol=1e-6)


@pytest.mark.parametrize("source", [CLASSIFIER, PEERS / "tagger", PEERS / "chooser"])
@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_each_head_drops_at_the_stated_rate(tmp_path, source, rate):
    config = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    folder = changed(tmp_path, source, config=config | {"classifier_dropout": rate})
    task, network, _ = stored_task(open_model(folder).resolved(Overrides()))
    batch = tf.nest.map_structure(tf.constant, pack(task.encode_texts([("a b", None)] * 4), 4))

    def logits(seed):
        if hasattr(network, "score"):
            return network.score(batch.tokens, CompactLayout, seed)
        return network(batch, layout_type=CompactLayout, seed=seed)["logits"]

    assert np.allclose(logits(tf.constant([1, 2])), logits(None), atol=1e-5) == (rate == 0)


def test_a_cross_encoder_gives_its_sigmoid_on_request():
    model = official_bert.load(FIXTURES / "formats" / "every_task" / "regression")
    raw = np.array(model(texts := ["fox", "The hen likes salt."]))
    assert model(texts, sigmoid=True) == pytest.approx(1 / (1 + np.exp(-raw)))


def test_untied_embeddings_matter_only_to_a_masked_lm_head(tmp_path):
    untied = {"tie_word_embeddings": False}
    folder = changed(tmp_path / "a", config=untied)
    assert official_bert.load(folder)("a b") == official_bert.load(CLASSIFIER)("a b")
    pretrained = FIXTURES / "transformers" / "pretraining"
    with pytest.raises(BertError, match="tie_word_embeddings"):
        open_model(changed(tmp_path / "b", pretrained, config=untied))
    bare = changed(tmp_path / "c", pretrained, config=untied | {"architectures": ["BertModel"]})
    assert not open_model(bare).has_masked_lm_head


def test_a_modernbert_without_a_head_may_name_any_activation_for_one(tmp_path):
    silu = {"classifier_activation": "silu"}
    folder = write_folder(tmp_path / "a", "modernbert", architectures=["ModernBertModel"], **silu)
    assert open_model(folder).config.pooled_act == "gelu"
    with pytest.raises(BertError, match="classifier_activation"):
        open_model(write_folder(tmp_path / "b", "modernbert", **silu))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"tokenizer_config": {"truncation_side": "middle"}}, "truncation_side is 'middle'"),
        ({"config": {"classifier_dropout": 2}}, "classifier_dropout is 2"),
        ({"config_sentence_transformers": {"truncate_dim": -1}}, "truncate_dim is -1"),
    ],
)
def test_a_value_that_makes_no_sense_is_named(tmp_path, contents, message):
    with pytest.raises(BertError, match=message):
        open_model(changed(tmp_path, PEERS / "embedder", **contents))


def test_a_version_3_model_folder_gives_its_recorded_answers():
    model = official_bert.load(record.HERE / "model")
    expected = json.loads((record.HERE / "answers.json").read_text())
    found = model(record.TEXT, "j i h")["probabilities"]
    assert found == pytest.approx(expected["probabilities"], abs=1e-5)
    assert model.embed(record.TEXT) == pytest.approx(expected["vector"], abs=1e-5)
    assert model.encoder.config.classifier_dropout == 0.25
