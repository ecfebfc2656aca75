"""The relatives as people meet them: odd checkpoints, refusals, and training by script."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import official_bert
from official_bert import BertError
from official_bert.checkpoints.formats import huggingface
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.formats.huggingface import download
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import Network
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.tokenizer_files import write_tokenizer
from tests.family_support import MODELS, inputs_of, recorded, their_tensors, write_folder
from tests.samples import write_sst2
from tests.support import FIXTURES, refusal, run

OLD_BERT = FIXTURES / "families" / "old_bert.bin"


def last_states(folder, name):
    inputs = inputs_of(name)
    outputs = official_bert.load(folder).encoder(inputs)["sequence_output"]
    return outputs[inputs["input_mask"] > 0]


@pytest.fixture
def old_folder(tmp_path):
    folder = write_folder(tmp_path / "old", "bert", "Model")
    (folder / "model.safetensors").unlink()
    sizes = {key: value for key, value in MODELS["bert"].items() if key != "model_type"}
    (folder / "config.json").write_text(json.dumps({**sizes, "cell": {}, "emb_size": 12}))
    return folder


@pytest.mark.parametrize("sharded", [False, True])
def test_an_old_pickled_checkpoint_with_a_bare_config_loads(old_folder, sharded):
    name = "pytorch_model-00001-of-00001.bin" if sharded else "pytorch_model.bin"
    shutil.copy(OLD_BERT, old_folder / name)
    if sharded:
        index = {"weight_map": {"embeddings.word_embeddings.weight": name}}
        (old_folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    expected = recorded("bert")["hidden_states"][-1]
    np.testing.assert_allclose(last_states(old_folder, "bert"), expected, atol=0.01)
    assert open_model(old_folder / name).config.gelu_form == "erf"


@pytest.mark.parametrize("has_safetensors", [False, True])
def test_a_pickle_is_downloaded_only_if_there_is_nothing_else(
    tmp_path, monkeypatch, has_safetensors
):
    def snapshot_download(name, allow_patterns):
        published = ["pytorch_model.bin", *["model.safetensors"] * has_safetensors]
        for file in set(published) & set(allow_patterns):
            (tmp_path / file).touch()
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert download("somebody/model") == str(tmp_path)
    assert (tmp_path / "pytorch_model.bin").exists() != has_safetensors


def test_a_named_weights_file_is_the_one_that_is_read(tmp_path):
    folder = write_folder(tmp_path / "model", "bert", "Model")
    shutil.copy(OLD_BERT, folder / "epoch3.bin")
    assert "bert/pooler/dense/kernel" in open_model(folder).weights.shapes
    assert "bert/pooler/dense/kernel" not in open_model(folder / "epoch3.bin").weights.shapes
    with pytest.raises(BertError, match="epoch4.bin does not exist"):
        official_bert.load(folder / "epoch4.bin")


def test_a_bert_that_names_its_first_and_last_token_keeps_the_2018_tokenizer(tmp_path):
    folder = write_folder(tmp_path / "model", "bert")
    (folder / "special_tokens_map.json").write_text('{"bos_token": "[CLS]", "eos_token": "[SEP]"}')
    assert type(open_model(folder).tokenizer()) is FullTokenizer


def test_masked_records_of_another_tokenizer_are_refused(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("The tide is out.\nBread needs salt.\n")
    flags = {"vocab_file": FIXTURES / "tokenizers/bert/vocab.txt", "max_seq_length": 24}
    run(
        "create_pretraining_data",
        "--masked_lm_only",
        input_file=corpus,
        output_file=tmp_path / "r",
        **flags,
    )
    flags = {"init_checkpoint": write_folder(tmp_path / "m", "roberta", "ForMaskedLM")}
    flags |= {"input_file": tmp_path / "r", "output_dir": tmp_path / "out"}
    assert "made with another vocabulary" in refusal("run_pretraining", "--do_train", **flags)


def test_a_stale_pooler_does_not_displace_robertas_classifier(tmp_path):
    stale = {f"roberta.{k}": v for k, v in their_tensors("roberta", "Model").items() if "pool" in k}
    tensors = their_tensors("roberta", "ForSequenceClassification")
    for index, changes in enumerate(({}, {"architectures": None})):
        folder = write_folder(tmp_path / str(index), "roberta", tensors=tensors | stale, **changes)
        found = open_model(folder).weights.read("bert/pooler/dense/kernel")
        np.testing.assert_array_equal(found.T, tensors["classifier.dense.weight"])


def test_alberts_trained_bias_wins_over_the_copy_of_zeros_beside_it(tmp_path):
    tensors = their_tensors("albert", "ForMaskedLM")
    tensors["predictions.decoder.bias"] = 0 * tensors["predictions.bias"]
    weights = open_model(write_folder(tmp_path / "m", "albert", "ForMaskedLM", tensors)).weights
    np.testing.assert_equal(
        weights.read("cls/predictions/output_bias"), tensors["predictions.bias"]
    )


def test_word_embeddings_may_be_stored_under_the_decoder_alone(tmp_path):
    tensors = their_tensors("roberta", "ForMaskedLM")
    words = tensors.pop("roberta.embeddings.word_embeddings.weight")
    tensors["lm_head.decoder.weight"] = words
    weights = open_model(write_folder(tmp_path / "m", "roberta", "ForMaskedLM", tensors)).weights
    np.testing.assert_equal(weights.read("bert/embeddings/word_embeddings"), words)


def test_tensors_that_deberta_v3_never_reads_are_passed_over(tmp_path, caplog):
    tensors = {f"deberta.{k}": v for k, v in their_tensors("deberta-v3", "Model").items()}
    for name in ("position_embeddings.weight", "word_embeddings._weight"):
        tensors[f"deberta.embeddings.{name}"] = np.ones((40, 12), np.float32)
    tensors["lm_predictions.lm_head.bias"] = np.ones(400, np.float32)
    folder = write_folder(tmp_path / "v3", "deberta-v3", "Model", tensors, architectures=None)
    expected = recorded("deberta-v3")["hidden_states"][-1]
    np.testing.assert_allclose(last_states(folder, "deberta-v3"), expected, atol=2e-5)
    assert "leaves out" not in caplog.text


@pytest.mark.slow
def test_an_electra_discriminator_is_an_encoder_and_keeps_its_head(tmp_path):
    tensors = {f"electra.{k}": v for k, v in their_tensors("electra", "Model").items()}
    for layer, outputs in (("dense", 12), ("dense_prediction", 1)):
        tensors[f"discriminator_predictions.{layer}.weight"] = np.eye(outputs, 12, dtype="float32")
        tensors[f"discriminator_predictions.{layer}.bias"] = np.ones(outputs, np.float32)
    changes = {"architectures": ["ElectraForPreTraining"]}
    folder = write_folder(tmp_path / "electra", "electra", "Model", tensors, **changes)
    assert official_bert.load(folder)("A text.").shape == (12,)
    run("export_model", init_checkpoint=folder, format="huggingface", export_dir=tmp_path / "copy")
    np.testing.assert_equal(
        safetensors.numpy.load_file(tmp_path / "copy/model.safetensors"), tensors
    )


def test_modernberts_classifier_starts_from_the_pretrained_head(tmp_path):
    weights = open_model(
        write_folder(
            tmp_path / "m", "modernbert", "ForMaskedLM", position_embedding_type="sans_pos"
        )
    ).weights
    expected = their_tensors("modernbert", "ForMaskedLM")["head.dense.weight"].T
    np.testing.assert_array_equal(weights.read("bert/pooler/dense/kernel"), expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bert", {"model_type": "funnel"}, "model_type is 'funnel', which is not supported.*xlnet"),
        ("bert", {"model_type": None, "architectures": None, "is_decoder": True}, "is_decoder is"),
        ("roberta", {"is_decoder": True}, "is_decoder is True"),
        ("roberta", {"position_embedding_type": "relative_key"}, "position_embedding_type is"),
        ("roberta", {"pad_token_id": None}, "a value has the wrong type"),
        ("distilbert", {"activation": "silu"}, "hidden_act is 'silu'"),
        ("albert", {"inner_group_num": 2}, "inner_group_num is 2"),
        ("albert", {"num_hidden_groups": 3}, "not a multiple of num_hidden_groups"),
        ("deberta-v3", {"pos_att_type": "p2p|c2p"}, "pos_att_type is"),
        ("deberta-v3", {"embedding_size": 8}, "embedding_size is 8"),
        ("deberta-v3", {"hidden_act": "gelu_new"}, "two forms of GELU"),
        ("deberta-v2", {"conv_kernel_size": 4}, "must be odd"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias is True"),
        ("modernbert", {"classifier_pooling": "max"}, "pooling is 'max'"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 3}, "layer_types must"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "'yarn'"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "relative_attention_num_buckets is 64"),
        ("deberta", {"talking_head": True}, "talking_head is True"),
        ("deberta", {"relative_attention": False}, "relative_attention is False"),
        ("mobilebert", {"normalization_type": "layer_norm"}, "normalization_type is"),
        ("mobilebert", {"trigram_input": False}, "trigram_input is"),
        ("mobilebert", {"use_bottleneck": False}, "use_bottleneck is"),
        ("mobilebert", {"use_bottleneck_attention": True}, "use_bottleneck_attention is"),
        ("mobilebert", {"key_query_shared_bottleneck": False}, "key_query_shared_bottleneck is"),
        ("convbert", {"head_ratio": 3}, "head_ratio is 3"),
        ("convbert", {"num_groups": 3}, "multiples of num_groups"),
        ("longformer", {"attention_window": [4, 6, 8]}, "attention_window is"),
        ("longformer", {"attention_window": 5}, "attention_window is 5"),
        ("big_bird", {"rescale_embeddings": True}, "rescale_embeddings is"),
        ("big_bird", {"use_bias": False}, "use_bias is"),
        ("xlm", {"asm": True}, "asm is True"),
        ("xlm", {"sinusoidal_embeddings": True}, "sinusoidal_embeddings is"),
        ("xlm", {"summary_type": "mean"}, "summary_type is 'mean'"),
        ("xlm", {"language": "de"}, "no embedding for the language 'de'. It has: en, sw"),
        ("xlnet", {"attn_type": "uni"}, "attn_type is 'uni'"),
        ("xlnet", {"bi_data": True}, "bi_data is"),
        ("xlnet", {"clamp_len": 9}, "clamp_len is 9"),
    ],
)
def test_what_is_not_computed_is_refused(tmp_path, name, change, message):
    with pytest.raises(BertError, match=f"config.json: .*{message}"):
        open_model(write_folder(tmp_path / "model", name, **change))


def test_an_unknown_family_and_a_convolution_that_looks_ahead_are_refused(tmp_path):
    (tmp_path / "own.json").write_text('{"vocab_size": 9, "family": "deberta-v3"}')
    with pytest.raises(BertError, match="own.json: family is 'deberta-v3'"):
        huggingface.read_config(str(tmp_path / "own.json"))
    with pytest.raises(BertError, match="looks ahead"):
        open_model(write_folder(tmp_path / "m", "deberta-v2")).resolved(
            Overrides(left_to_right=True)
        )


def test_a_config_of_2018_keys_leaves_the_family_alone(tmp_path):
    model = open_model(write_folder(tmp_path / "model", "roberta"))
    sizes = {"vocab_size": 400, "hidden_size": 12, "hidden_dropout_prob": 0.25}
    (tmp_path / "sizes.json").write_text(json.dumps(sizes))
    config = model.resolved(Overrides(config_file=str(tmp_path / "sizes.json"))).config
    assert (config.family, config.position_offset, config.hidden_dropout_prob) == (
        "roberta",
        2,
        0.25,
    )


def test_formats_that_cannot_hold_a_model_refuse_it(tmp_path):
    folder, flags = write_folder(tmp_path / "model", "distilbert"), {"export_dir": tmp_path / "x"}
    assert "not a plain BERT" in refusal(
        "export_model", init_checkpoint=folder, format="tf1", **flags
    )
    left_to_right = {**open_model(folder).config.to_dict(), "left_to_right": True}
    (tmp_path / "own.json").write_text(json.dumps(left_to_right))
    flags |= {"init_checkpoint": folder, "bert_config_file": tmp_path / "own.json"}
    assert "cannot have left_to_right" in refusal("export_model", format="huggingface", **flags)


def test_an_xlm_reads_texts_in_the_language_that_it_is_given(tmp_path):
    folder, inputs = write_folder(tmp_path / "xlm", "xlm", "Model"), inputs_of("xlm")
    plain = official_bert.load(folder).encoder
    swahili = BertModel((model := open_model(folder).resolved(Overrides(language="sw"))).config)
    model.load_into(swahili := Network(swahili, 24))
    found = swahili.bert(inputs)["pooled_output"]
    np.testing.assert_array_equal(
        found, plain({**inputs, "langs": inputs["input_mask"]})["pooled_output"]
    )
    assert not np.allclose(found, plain(inputs)["pooled_output"], atol=0.01)
    with pytest.raises(BertError, match="no language embeddings"):
        open_model(write_folder(tmp_path / "bert", "bert")).resolved(Overrides(language="sw"))


def test_an_xlnet_with_a_wordpiece_vocabulary_has_its_cls_last_also_when_written(tmp_path):
    config = open_model(write_folder(tmp_path / "xlnet", "xlnet")).config
    tokenizer = dataclasses.replace(
        open_model(write_folder(tmp_path / "bert", "bert")), config=config
    ).tokenizer()
    write_tokenizer(str(tmp_path), tokenizer, 24)
    ids = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("The tide").ids
    assert ids == tokenizer.wrap(tokenizer.encode("The tide")) and ids[-1] == tokenizer.cls_id


def test_berts_own_config_has_no_new_keys():
    config = BertConfig(9)
    assert len(config.to_dict()) == 13 and config.is_plain
    assert not dataclasses.replace(config, num_hidden_groups=1).is_plain


def test_a_subclass_of_ones_own_changes_nothing():
    class Config(BertConfig):
        pass

    class Model(BertModel):
        pass

    assert type(BertConfig.from_dict({"vocab_size": 9, "family": "bert"})) is BertConfig
    assert type(Model(Config(9, 4, 1, 1, 4))) is Model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "switches"),
    [
        ("albert", ["--recompute_activations"]),
        ("deberta-v2", ["--dtype=bf16", "--recompute_activations"]),
        ("deberta-v3", ["--xla"]),
        ("modernbert", ["--xla", "--dtype=bf16", "--recompute_activations"]),
    ],
)
def test_fine_tuning_moves_every_weight(tmp_path, name, switches):
    folder = write_folder(tmp_path / "model", name, "ForMaskedLM")
    data = {"task_name": "SST-2", "data_dir": write_sst2(tmp_path / "data", 4), "max_seq_length": 8}
    steps = {"train_batch_size": 2, "num_train_epochs": 1, "learning_rate": 0.01}
    flags = {"init_checkpoint": folder, "output_dir": tmp_path / "out", **data, **steps}
    run("run_classifier", "--do_train", *switches, **flags)
    state, before = Bundle(f"{tmp_path}/out/resume/state-2"), open_model(folder).weights
    # A bias on the keys shifts all of a query's scores alike, so it has no gradient.
    for key in (key for key in before.shapes if key.startswith("bert/") and "key/bias" not in key):
        assert np.any(state.read(f"{key}/adam_m")), key
    assert official_bert.load(tmp_path / "out").encoder.config == open_model(folder).config
