"""XLNet's, XLM's and DeBERTa's objectives: what a target sees, and where its gradient goes."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert.batching.examples import Examples
from official_bert.batching.layouts import CompactLayout, GridLayout, pack
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.source import open_model
from official_bert.corpus import objectives
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.layers import named_weights
from official_bert.tasks.pretraining.head import PermutationPretraining
from official_bert.tasks.pretraining.masking import SAMPLING_DRAWS
from official_bert.tasks.pretraining.records import PretrainingRecords, RecordShape
from official_bert.tasks.pretraining.task import network_for
from tests.family_support import inputs_of, recorded, write_folder
from tests.support import read_results, refusal, run
from tests.tasks.pretraining.test_masking import masked, texts

pytestmark = pytest.mark.usefixtures("eager_steps")

SIZES = {"vocab_size": 60, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 12, "max_position_embeddings": 24, "type_vocab_size": 0}
DEBERTA = {"family": "deberta-v2", "max_relative_positions": 12, "position_buckets": 8}
TRANSLATIONS = [
    ("en", "sw"),
    ("The tide is out.", "Maji yamekupwa."),
    ("Bread needs salt and a great deal of time in a warm place.", "Mkate unahitaji chumvi."),
    ("Alone.", ""),
    ("", ""),
]
WORDS = "bert/embeddings/word_embeddings"


def prepare(objective, config):
    bert = BertModel(BertConfig.from_dict({**SIZES, **config}))
    network = network_for(bert, objective, RecordShape(16, 8, False), 0.5)
    rng = np.random.default_rng(0)
    for weight in named_weights(network).values():
        weight.assign(rng.normal(0, 0.5, weight.shape))
    settings = {"vocab_size": 60, "masked_lm_prob": 0.3, "max_predictions_per_seq": 8}
    return network, masked(texts([16, 9, 6], vocab_size=60), objective, **settings)


def batch_of(examples, **options):
    return tf.nest.map_structure(tf.constant, pack(examples, len(examples), **options))


def reached(tape, loss, weights):
    gradients = tape.gradient(loss, weights)
    return {n for n, g in gradients.items() if g is not None and np.any(tf.convert_to_tensor(g))}


@pytest.mark.parametrize("layout_type", [CompactLayout, GridLayout])
def test_a_permuted_target_sees_earlier_targets_but_not_itself_or_later_ones(layout_type):
    network, examples = prepare(objectives.XLNET, {"family": "xlnet"})
    assert np.array_equal(examples.token_ids, texts([16, 9, 6], vocab_size=60).token_ids)
    batch = batch_of(examples)
    layout = network.bert.lay_out(batch.tokens, layout_type)
    with tf.GradientTape(persistent=True) as tape:
        layout.embeddings = network.bert.embeddings(batch.tokens, layout=layout, seed=None)
        rows = tf.unstack(network.predicting(batch, layout, None)[:, 0])
    for sequence, length in enumerate(examples.lengths):
        used = examples.targets["masked_lm_weights"][sequence] > 0
        places = examples.targets["masked_lm_positions"][sequence, used]
        order = examples.targets[SAMPLING_DRAWS][sequence, used]
        for slot, rank in enumerate(order):
            gradient = tf.convert_to_tensor(
                tape.gradient(rows[8 * sequence + slot], layout.embeddings)
            )
            seen = np.argwhere(np.any(layout.per_sequence(gradient), axis=-1)).tolist()
            assert seen == [[sequence, p] for p in range(length) if p not in places[order >= rank]]


def test_the_two_streams_match_transformers(tmp_path):
    model = open_model(write_folder(tmp_path / "m", "xlnet", "ForMaskedLM"))
    network = PermutationPretraining(BertModel.for_loading(model.config), 24)
    model.load_into(network, network.idle_weights)
    targets = {"masked_lm_positions": np.int32([0, 1, 3]), "masked_lm_weights": np.ones(3, "f")}
    targets[SAMPLING_DRAWS] = np.float32([0.5, 0.7, 0.1])
    targets = {name: np.tile(values, (3, 1)) for name, values in targets.items()}
    batch = batch_of(Examples.from_padded(*inputs_of("xlnet").values(), targets))
    hidden = network.predicting(batch, network.bert.lay_out(batch.tokens, CompactLayout), None)
    logits = network.masked_lm_head(hidden, word_embeddings=network.bert.embeddings.words)
    np.testing.assert_allclose(logits, recorded("xlnet")["permuted"], atol=2e-5)


@pytest.fixture(scope="module")
def parallel(tmp_path_factory):
    """An XLM, and its records."""
    folder = tmp_path_factory.mktemp("parallel")
    with open(folder / "texts.csv", "w", newline="") as file:
        csv.writer(file).writerows(TRANSLATIONS)
    model = write_folder(folder / "xlm", "xlm", "ForMaskedLM")
    flags = {"init_checkpoint": model, "input_file": folder / "texts.csv", "objective": "xlm"}
    flags |= {"max_seq_length": 24, "output_file": folder / "records"}
    run("create_pretraining_data", **flags, text_column="sw,en")
    return model, folder / "records", flags


def test_each_text_of_a_translation_has_its_language_and_counts_from_the_start(parallel):
    model = open_model(parallel[0])
    tokenizer, codes = model.tokenizer(), model.config.language_codes
    examples = PretrainingRecords([str(parallel[1])], 400, 2, objectives.XLM, codes).first(9)
    network = network_for(BertModel(model.config), objectives.XLM, RecordShape(24, 8, False), 0)
    batch = batch_of(examples)
    features = network._lay_out(batch, CompactLayout).features
    assert len(examples) == 3 and examples.lengths[1] == 24
    for index, (row, column) in enumerate(batch.tokens.starts.numpy()):
        own = {
            n: grid[row, column:][: examples.lengths[index]].numpy() for n, grid in features.items()
        }
        ids = examples.take(np.array([index])).token_ids.copy()
        used = examples.targets["masked_lm_weights"][index] > 0
        ids[examples.targets["masked_lm_positions"][index, used]] = examples.targets[
            "masked_lm_ids"
        ][index, used]
        for language, text in enumerate(TRANSLATIONS[index + 1]):
            is_piece = (own["langs"] == language) & ~np.isin(
                ids, [tokenizer.cls_id, tokenizer.sep_id]
            )
            count = is_piece.sum()
            assert ids[is_piece].tolist() == tokenizer.encode(text)[:count] and bool(count) == bool(
                text
            )
            assert own["positions"][is_piece].tolist() == [*range(1, count + 1)]

    weights = named_weights(network)
    with tf.GradientTape() as tape:
        loss = network(batch_of(examples.take(np.array([2]))), layout_type=CompactLayout)[
            "masked_lm_loss"
        ]
    gradient = tape.gradient(loss, weights["bert/embeddings/language_embeddings"])
    assert np.any(tf.convert_to_tensor(gradient), axis=1).tolist() == [True, False]


def test_parallel_text_that_does_not_fit_is_refused(parallel, tmp_path):
    model, records, flags = parallel
    flags = {**flags, "output_file": tmp_path / "records"}
    assert "--text_column=en,de" in refusal("create_pretraining_data", **flags)
    assert "no column 'de'" in refusal("create_pretraining_data", **flags, text_column="en,de")
    other = write_folder(tmp_path / "m", "xlm", "ForMaskedLM", lang2id={"en": 0, "fr": 1})
    flags = {"init_checkpoint": other, "input_file": records, "output_dir": tmp_path / "out"}
    message = refusal("run_pretraining", "--do_eval", objective="xlm", **flags)
    assert "record 1: it is in a language" in message and "has en, fr" in message


def test_absolute_positions_reach_the_decoders_queries_and_nothing_else():
    network, examples = prepare(objectives.DEBERTA, DEBERTA)
    one = examples.take(np.array([0]))
    with tf.GradientTape() as tape:
        loss = network(batch_of(one), layout_type=CompactLayout)["masked_lm_loss"][0, 1]
    gradient = tf.convert_to_tensor(tape.gradient(loss, network.masked_lm_head.positions))
    assert np.flatnonzero(np.any(gradient, axis=1)) == [one.targets["masked_lm_positions"][0, 1]]


@pytest.mark.parametrize("config", [DEBERTA, {"family": "deberta", "max_relative_positions": 12}])
def test_the_decoder_is_the_last_block_twice_over(config, monkeypatch):
    network, examples = prepare(objectives.DEBERTA, config)
    bert, head, only = network.bert, network.masked_lm_head, tf.constant([1, 17, 4])
    layout = bert.lay_out(batch_of(examples).tokens, CompactLayout)
    head.positions.assign(tf.zeros_like(head.positions))
    last = tf.gather(bert.encode(layout)[-1], only)
    assert not np.allclose(head.decode(bert, layout, None, only), last, atol=1e-2)
    monkeypatch.setattr("official_bert.tasks.pretraining.deberta._DECODER_PASSES", 1)
    np.testing.assert_allclose(head.decode(bert, layout, None, only), last, atol=1e-5)


def test_only_the_generators_loss_moves_the_shared_embeddings():
    network, examples = prepare(objectives.DEBERTA_V3, DEBERTA)
    weights = {name: w for name, w in named_weights(network).items() if w.trainable}
    with tf.GradientTape(persistent=True) as tape:
        outputs = network(batch_of(examples), layout_type=CompactLayout, seed=tf.constant([1, 2]))
    generator, discriminator = (
        reached(tape, outputs[name], weights) for name in ("masked_lm_loss", "replaced_token_loss")
    )
    shared = "generator/embeddings/word_embeddings"
    assert shared in generator and all(name.startswith("generator/") for name in generator)
    assert "cls/shared/word_differences" in discriminator and WORDS not in weights
    assert not any(name.startswith("generator/") for name in discriminator)
    assert len(network.generator.encoder.blocks) == 1

    layout = network.bert.lay_out(batch_of(examples).tokens, CompactLayout)
    before = network.bert.encode(layout)[-1]
    weights[shared].assign(weights[shared] * 2)  # the discriminator still follows them
    assert not np.allclose(network.bert.encode(layout)[-1], before, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "objective"),
    [("xlnet", "xlnet"), ("xlm", "xlm"), ("deberta", "deberta"), ("deberta-v3", "deberta_v3")],
)
def test_a_run_resumes_exactly_and_its_model_is_used(family, objective, parallel, tmp_path):
    model = write_folder(tmp_path / "model", family, "ForMaskedLM")
    records = parallel[1]
    if objective != "xlm":
        (corpus := tmp_path / "corpus.txt").write_text("\n".join(row[0] for row in TRANSLATIONS))
        flags = {"init_checkpoint": model, "input_file": corpus, "max_seq_length": 24}
        run(
            "create_pretraining_data",
            **flags,
            objective=objective,
            output_file=(records := tmp_path / "r"),
        )
    steps = {"num_train_steps": 2, "num_warmup_steps": 0, "save_checkpoints_steps": 1}
    flags = {"input_file": records, "max_eval_steps": 1, "distribution_strategy": "one_device"}
    training = {**flags, **steps, "do_train": True, "train_batch_size": 2, "learning_rate": 1e-3}
    out, named = tmp_path / "out", {} if objective == "xlnet" else {"objective": objective}
    run("run_pretraining", "--do_eval", **training, **named, init_checkpoint=model, output_dir=out)
    later = shutil.ignore_patterns("*-2.*", "eval_results.txt")
    run(
        "run_pretraining",
        **training,
        output_dir=(again := shutil.copytree(out, tmp_path / "again", ignore=later)),
    )
    run("run_pretraining", "--do_eval", **flags, output_dir=again)
    assert read_results(again) == read_results(out)
    saved, resumed = (Bundle(f"{folder}/model.ckpt-2") for folder in (out, again))
    assert all(np.array_equal(saved.read(name), resumed.read(name)) for name in saved.shapes)
    assert 0 < np.abs(saved.read(WORDS) - open_model(model).weights.read(WORDS)).max() < 0.02

    if objective == "deberta_v3":
        parts = "generator/embeddings/word_embeddings", "cls/shared/word_differences"
        np.testing.assert_array_equal(saved.read(WORDS), sum(map(saved.read, parts)))
    else:
        assert len(official_bert.load(out)("The [MASK] is out.")[0]["probabilities"]) == 5
    run("export_model", init_checkpoint=out, format="huggingface", export_dir=tmp_path / "copy")
    (name,) = json.loads((tmp_path / "copy/config.json").read_text())["architectures"]
    assert ("LMHead" in name) == objective.startswith("xl")
    np.testing.assert_array_equal(
        open_model(tmp_path / "copy").weights.read(WORDS), saved.read(WORDS)
    )


@pytest.mark.parametrize(
    ("family", "objective", "message"),
    [
        ("bert", "xlnet", "needs an XLNet"),
        ("xlnet", "roberta", "pretrained with no other"),
        ("bert", "deberta", "use --objective=roberta"),
        ("mobilebert", "electra", "Use --objective=deberta_v3"),
    ],
)
def test_an_objective_that_the_model_cannot_have_is_refused(family, objective, message, tmp_path):
    flags = {"init_checkpoint": write_folder(tmp_path / "m", family), "input_file": "unread"}
    flags |= {"objective": objective, "output_dir": tmp_path / "out"}
    assert message in refusal("run_pretraining", "--do_train", **flags)
