"""The decoder and its search, against what transformers recorded for a model of random weights."""

import json

import numpy as np
import pytest
import safetensors.numpy

import official_bert
from official_bert import BertError
from official_bert.batching.layouts import CompactLayout, TokenBatch
from official_bert.tasks.summarization import data
from official_bert.tasks.summarization.settings import SummarizationSettings
from official_bert.tasks.summarization.task import SummarizationTask
from official_bert.tokenization.base import with_usual_spaces
from tests.samples import MINI
from tests.support import FIXTURES, MINI_BERT, refusal

FOLDER = FIXTURES / "encoder_decoder"
RECORDED = json.loads((FOLDER / "transformers.json").read_text())


@pytest.fixture(scope="module")
def model():
    return official_bert.load(FOLDER / "model")


def test_logits_equal_transformers(model):
    network, given = model._network, RECORDED["forced"]
    tokens = TokenBatch.from_padded(
        *(np.array(given[name]) for name in ("ids", "mask", "segments"))
    )
    layout = network.bert.lay_out(tokens, CompactLayout)
    source = network.decoder.read(
        layout.per_sequence(network.bert.encode(layout)[-1]), tokens.lengths
    )
    hidden = network.decoder(np.array(given["targets"], np.int32), source=source)
    expected = np.reshape(given["logits"], [hidden.shape[0], -1])
    np.testing.assert_allclose(network.decoder.logits(hidden), expected, atol=2e-5)


@pytest.mark.parametrize("case", RECORDED["searches"], ids=lambda case: str(case["settings"]))
def test_beams_equal_transformers(model, case):
    found = model(RECORDED["texts"], **case["settings"])
    assert [one["summary"] for one in found] == list(map(model.tokenizer.decode, case["ids"]))


def test_the_export_is_the_one_that_transformers_ran(model, tmp_path):
    model.export(tmp_path, "huggingface")
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    sums = {
        name: float(values.ravel() @ np.arange(values.size)) for name, values in tensors.items()
    }
    assert sums == pytest.approx(RECORDED["tensors"])
    with pytest.raises(BertError, match="only the huggingface, hub and tf1 exports"):
        model.export(tmp_path / "other", "onnx")
    with pytest.raises(BertError, match="no export for TF Serving"):
        model.export(tmp_path / "other")


def test_an_empty_text_has_an_empty_summary(model):
    assert model(["", " \n"]) == [{"summary": "", "sentences": []}] * 2


def test_a_trained_decoder_keeps_its_depth(tmp_path):
    flags = {"init_checkpoint": FOLDER / "model", "output_dir": tmp_path, "decoder_layers": 1}
    assert "decoder has 2 layers" in refusal("run_summarizer", "--do_eval", **flags)


def test_the_best_of_several_summaries_counts(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"source": ["It rains."], "target": ["a b", "c d"]}')
    answers, found = [{"sentences": ["c d"]}], []
    for are_several in (True, False):
        records = data.read_articles(
            str(path), SummarizationSettings(alternative_summaries=are_several)
        )
        found.append(SummarizationTask.score(None, records, answers)["eval_rouge1"])
    assert found == pytest.approx([1, 2 / 3])


def test_sources_and_targets_of_unequal_count_are_refused(tmp_path):
    (tmp_path / "a.source").write_text("It rains.\nIt snows.\n")
    (tmp_path / "a.target").write_text("Rain\n")
    flags = {
        "init_checkpoint": MINI_BERT,
        "train_file": tmp_path / "a.source",
        "output_dir": tmp_path,
    }
    assert "has 2 lines, but" in refusal("run_summarizer", "--abstractive", "--do_train", **flags)
    assert "Add --abstractive" in refusal("run_summarizer", "--num_beams=2", "--do_train", **flags)


def test_pieces_become_text_with_the_usual_spaces():
    tokenizer, text = MINI.tokenizer(), "it's a well-known (and unbelievable) 3.5, they said."
    assert tokenizer.decode(tokenizer.encode(text)) == text
    spaced = 'he said " no " , and " yes . " to 1 , 000 u . s . men at 10 : 30 in 2 , 3 days .'
    usual = 'he said "no", and "yes." to 1,000 u.s. men at 10:30 in 2, 3 days.'
    assert with_usual_spaces(spaced) == usual
