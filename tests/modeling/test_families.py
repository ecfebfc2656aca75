"""The contract that every family keeps, against transformers' recorded outputs."""

import json

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import official_bert
from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, TokenBatch, pack
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.export import hub
from official_bert.modeling import layers as ops
from official_bert.modeling.families import FAMILIES
from official_bert.modeling.families.bigbird import BlockSparseAttention
from official_bert.modeling.families.family import tensor_names
from official_bert.modeling.layers import named_weights
from official_bert.tasks.model import stored_task
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.family_support import MODELS, inputs_of, recorded, their_tensors, write_folder
from tests.support import run

CLASSIFIER = "ForSequenceClassification"
# DeBERTa's masked-LM head has two sets of names. The older is read unless the config says not.
OLDER_NAMES = {
    "lm_predictions.lm_head.bias": "cls.predictions.bias",
    "lm_predictions.lm_head": "cls.predictions.transform",
}


class Case:
    def __init__(self, name, root):
        self.name, self.expected, self.inputs = name, recorded(name), inputs_of(name)
        self.real = self.inputs["input_mask"] > 0
        self.tokens = TokenBatch.from_padded(*self.inputs.values())
        self.folders = {h: write_folder(root / h, name, h) for h in self.expected["described"]}
        self.classifier = self.stored(CLASSIFIER)

    def stored(self, head):
        return stored_task(open_model(self.folders[head]).resolved(Overrides()), 24)

    def outputs(self, task, **targets):
        return task(
            Batch(self.tokens, tf.nest.map_structure(tf.constant, targets), {}),
            layout_type=CompactLayout,
        )


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=0)


def test_every_family_has_a_fixture():
    assert {settings["model_type"] for settings in MODELS.values()} == set(FAMILIES)


def test_hidden_states_and_attention_match(case):
    bert = case.stored("Model").network.bert
    states = np.stack(bert(case.inputs)["encoder_outputs"])
    assert_close(states[:, case.real], case.expected["hidden_states"])
    layout = bert.lay_out(case.tokens, CompactLayout)
    pairs = zip(bert.blocks, bert.hidden_states(layout), strict=False)
    attention = [tf.nn.softmax(block.attention_scores(state, layout))[0] for block, state in pairs]
    if "attention" in case.expected:  # `test_sparse_attention.py` has the others'
        assert_close(attention, case.expected["attention"])
    for name in bert.token_features:
        found = bert({**case.inputs, name: np.int32(case.inputs["input_word_ids"] % 3 == 0)})
        assert_close(found["sequence_output"][case.real], case.expected[f"with/{name}"])


def test_every_head_matches(case):
    answers = case.outputs(case.stored("ForQuestionAnswering").network)
    found = {
        CLASSIFIER: case.outputs(case.classifier.network)["logits"],
        "ForMaskedLM": case.outputs(
            case.stored("ForMaskedLM").network, positions=np.int32([2, 2, 2])
        )["logits"],
        "ForTokenClassification": case.outputs(case.stored("ForTokenClassification").network)[
            "logits"
        ][case.real],
        "ForQuestionAnswering": np.stack([answers["start_logits"], answers["end_logits"]], -1)[
            case.real
        ],
    }
    if "ForMultipleChoice" in case.folders:  # transformers has none for the first DeBERTa
        network = case.stored("ForMultipleChoice").network
        found["ForMultipleChoice"] = network.score(case.tokens, CompactLayout)
    for head, values in found.items():
        # The two libraries rule out a position with different large numbers.
        ours, theirs = (np.maximum(each, -1000) for each in (values, case.expected[head]))
        np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=0, err_msg=head)


@pytest.mark.parametrize("name", ["xlm", "xlnet"])
def test_the_joint_span_head_matches(name, tmp_path):
    model = open_model(write_folder(tmp_path / "model", name, "JointQuestions"))
    network, expected = stored_task(model.resolved(Overrides()), 24).network, recorded(name)
    tokens = TokenBatch.from_padded(*inputs_of(name).values())
    context, cls = (range(7), 22) if name == "xlnet" else (range(8, 22), 0)
    outputs = network(Batch(tokens, {}, {}), layout_type=CompactLayout)
    starts, ends = (outputs[f"{side}_logits"].numpy()[0] for side in ("start", "end"))
    (no_answer,), spans = expected["joint/no_answer"], np.zeros((23, 23), bool)
    spans[np.ix_(context, context)] = np.triu(np.ones((len(context),) * 2))
    theirs, ours = (
        np.where(spans, s, -np.inf) for s in (expected["joint/scores"], starts[:, None] + ends)
    )
    assert ours.argmax() == theirs.argmax()
    assert_close(ours.max(), theirs.max() + tf.math.log_sigmoid(-no_answer))
    assert_close(starts[cls] + ends[cls], tf.math.log_sigmoid(no_answer))

    targets = {
        "start_positions": tf.fill([3], context[0]),
        "end_positions": tf.fill([3], context[-1]),
    }
    layout = network.bert.lay_out(tokens, CompactLayout)
    hidden = network.bert.encode(layout)[-1]
    loss = network.head.outputs(hidden, layout, targets, tf.constant([0, 0]))["loss"][0]
    assert_close(loss, expected["joint/loss"] - tf.math.log_sigmoid(-no_answer) / 2)


def assert_gradients_match(case, gradients):
    """`gradients` are by our names. Each of transformers' must be among them."""
    family = FAMILIES[MODELS[case.name]["model_type"]]
    table = family.encoder_names(4) | tensor_names(family.heads[0].layers)
    found = {}
    for name, gradient in gradients.items():
        if gradient is not None:
            value = tf.convert_to_tensor(gradient).numpy()
            heads = case.classifier.model.config.num_attention_heads
            found[f"gradient/{table[name].theirs}"] = table[name].to_theirs(value, heads)
    assert found.keys() == {key for key in case.expected if key.startswith("gradient/")}
    for key, value in found.items():
        np.testing.assert_allclose(value, case.expected[key], atol=2e-5, rtol=0, err_msg=key)


@pytest.mark.parametrize("layout", ["padded", "packed", "static"])
def test_outputs_and_gradients_match_however_the_batch_is_laid_out(
    case, layout, monkeypatch, no_dropout
):
    task, tokens = case.classifier.network, case.tokens
    # transformers was recorded in evaluation, where the first block stands in for random ones.
    drawn = BlockSparseAttention.drawn_blocks
    monkeypatch.setattr(BlockSparseAttention, "drawn_blocks", lambda *given: 0 * drawn(*given))
    if layout != "padded":
        examples = Examples.from_padded(*case.inputs.values(), {})
        tokens = pack(examples, 3, static_width=24 if layout == "static" else None).tokens
        assert tokens.sequence_ids[1, 0] != tokens.sequence_ids[1, 14] > 0  # two share a row
    if layout == "static":
        monkeypatch.setitem(vars(task.bert), "recompute_activations", True)
    batch = tf.nest.map_structure(tf.constant, Batch(tokens, {"labels": np.arange(3)}, {}))
    with tf.GradientTape() as tape:
        layout_type = GridLayout if layout == "static" else CompactLayout
        outputs = task(batch, layout_type=layout_type, seed=tf.constant([0, 0]))  # as in training
        loss = tf.reduce_mean(task.losses_of(outputs, batch)["loss"])
    assert_close(outputs["logits"], case.expected[CLASSIFIER])
    assert_gradients_match(case, tape.gradient(loss, named_weights(task)))


@pytest.mark.slow
def test_a_model_folder_and_a_keras_file_load_as_they_were_saved(case, tmp_path, eager_steps):
    task, model = case.classifier.network, case.classifier.model
    folder = ModelFolder(str(tmp_path / "model"))
    folder.describe(model.config, model.vocabulary, model.metadata)
    folder.save_weights(named_weights(task), 1)
    loaded = official_bert.load(folder.path)
    assert loaded.encoder.config == model.config
    texts = "The train left.", "It was late."
    assert loaded(*texts) == official_bert.load(case.folders[CLASSIFIER])(*texts)
    task.bert.save(tmp_path / "encoder.keras")
    expected = task.bert(case.inputs)["pooled_output"]
    for encoder in (loaded.encoder, keras.saving.load_model(tmp_path / "encoder.keras")):
        np.testing.assert_array_equal(encoder(case.inputs)["pooled_output"], expected)


@pytest.mark.slow
def test_the_hugging_face_export_is_what_transformers_wrote(case, tmp_path):
    for head in case.folders:
        check_hugging_face_export(case, head, tmp_path / head)


def check_hugging_face_export(case, head, tmp_path):
    run(
        "export_model",
        init_checkpoint=case.folders[head],
        format="huggingface",
        export_dir=tmp_path,
    )
    found = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    original, copy = open_model(case.folders[head]), open_model(tmp_path)
    assert config["architectures"] == case.expected["described"][head]["config"]["architectures"]
    assert (copy.config, copy.metadata.task) == (original.config, original.metadata.task)
    if head == "ForTokenClassification":  # transformers will get its words one by one
        assert copy.tokenizer().encode("tide") == original.tokenizer().encode_as_words("tide").ids
    else:
        assert copy.tokenizer().cuts_like(original.tokenizer())
    expected = their_tensors(case.name, head)
    for new, old in OLDER_NAMES.items():
        expected = {key.replace(new, old): value for key, value in expected.items()}
    family = FAMILIES[config["model_type"]]
    prefix = family.prefix  # transformers takes names with or without it
    if head == "ForMultipleChoice" and any(each.then for each in family.heads):
        # Two linear layers have become one, so only the outputs can be the same.
        network = stored_task(copy.resolved(Overrides()), 24).network
        assert found.keys() == expected.keys() and len(config["id2label"]) == 1
        return assert_close(network.score(case.tokens, CompactLayout), case.expected[head])
    if case.name == "big_bird" and head in (CLASSIFIER, "ForTokenClassification"):
        del expected["bert.pooler.weight"], expected["bert.pooler.bias"]  # which nothing reads
    np.testing.assert_equal(
        *({key.removeprefix(prefix): value for key, value in t.items()} for t in (found, expected))
    )


def exported(*others):
    """Exports are slow. XLM-R and CamemBERT have RoBERTa's arithmetic, and some get one format."""
    names = [name for name in MODELS if name not in ("xlm-roberta", "camembert", *others)]
    return pytest.mark.parametrize("case", names, indirect=True)


@pytest.mark.slow
@exported("big_bird")
def test_the_serving_export_matches(case, tmp_path):
    run(
        "export_model",
        init_checkpoint=case.folders[CLASSIFIER],
        format="serving",
        export_dir=tmp_path,
    )
    found = Session(tmp_path / "1")("ids", **case.inputs)["probabilities"]
    assert_close(found, tf.nn.softmax(case.expected[CLASSIFIER]))
    assert ops_in(tmp_path / "1") <= ALLOWED_OPS


@pytest.mark.slow
@exported("mpnet", "deberta", "mobilebert", "convbert", "longformer", "xlm", "xlnet")
def test_the_hub_encoder_matches_and_can_be_trained(case, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_write_preprocess", lambda *_: None)  # it has tests of its own
    run("export_model", init_checkpoint=case.folders[CLASSIFIER], format="hub", export_dir=tmp_path)
    encoder, head = tf.saved_model.load(str(tmp_path / "encoder")), case.classifier.network.head
    with tf.GradientTape() as tape:
        logits = head(encoder(case.inputs)["pooled_output"])
        loss = tf.reduce_mean(ops.cross_entropy(tf.range(3), logits))
    assert_close(logits, case.expected[CLASSIFIER])
    weights = {weight.name.removesuffix(":0"): weight for weight in encoder.trainable_variables}
    assert_gradients_match(case, tape.gradient(loss, weights | named_weights(head)))
    assert ops_in(tmp_path / "encoder") <= ALLOWED_OPS
    assert open_model(tmp_path / "encoder").config == case.classifier.model.config
