"""The records of the objectives that mask in training, and what their reader refuses."""

import numpy as np
import pytest

from official_bert.batching.examples import Examples
from official_bert.checkpoints.source import open_model
from official_bert.corpus import objectives
from official_bert.errors import BertError
from official_bert.io.tfrecord import encode_records
from official_bert.tasks.pretraining import masking as fresh_masks
from official_bert.tasks.pretraining.records import PretrainingRecords
from official_bert.tokenization.vocabulary import Vocabulary
from tests.corpus.support import CLS, MASK, SCRIPT, SEP, SUFFIX, TOKENS, Numbered
from tests.family_support import write_folder
from tests.support import read_records, run

# Version 1, as it is stored: a later release must still read this.
STORED = {
    "input_ids": [2, 5, 6, 7, 3, 0],
    "input_mask": [1, 1, 1, 1, 1, 0],
    "segment_ids": [0] * 6,
    "word_marks": [0, 1, 2, 1, 0, 0],
    "record_header": [1, 1, 3, 600000, 0, 4, 8, 0],
}


@pytest.fixture
def corpus(tmp_path):
    return Numbered(tmp_path)


def made(corpus, **flags):
    corpus.run(**{"max_seq_length": 32, **flags})
    return read_records(corpus.output)


def parts(record):
    ids = record["input_ids"][: sum(record["input_mask"])]
    assert (ids[0], ids[-1]) == (CLS, SEP)
    ends = [place for place, piece in enumerate(ids) if piece == SEP]
    return [ids[start + 1 : end] for start, end in zip([0, *ends], ends, strict=False)]


@pytest.mark.parametrize("objective", ["roberta", "electra", "spanbert", "left_to_right"])
def test_each_sentence_is_written_once_whole_and_unmasked(corpus, objective):
    assert "Ignoring --dupe_factor" in corpus.run(objective=objective, max_seq_length=32).err
    texts = [parts(record) for record in read_records(corpus.output)]
    assert sorted(piece for own in texts for text in own for piece in text) == corpus.ids
    assert all(text[0] in corpus.sentence_starts for own in texts for text in own)
    assert all(len({corpus.document_of[p] for p in text}) == 1 for own in texts for text in own)
    assert any(len(own) > 1 for own in texts) == (objective != "spanbert")


def test_sentence_order_pairs_are_neighbours_and_half_are_swapped(corpus):
    records = made(corpus, objective="albert", dupe_factor=10)
    for record in records:
        (swapped,), (a, b) = record["sentence_order_labels"], parts(record)
        earlier, later = (b, a) if swapped else (a, b)
        assert corpus.document_of[a[0]] == corpus.document_of[b[-1]]
        assert 0 < later[0] - earlier[-1] < 16  # trimming takes less than a sentence
        assert sum(record["segment_ids"]) == len(b) + 1
    swapped = np.mean([record["sentence_order_labels"] for record in records])
    assert swapped == pytest.approx(0.5, abs=0.05)
    seen = {piece for record in records for text in parts(record) for piece in text}
    assert len(seen) > 0.95 * len(corpus.ids)


def test_a_document_of_one_sentence_is_cut_in_two_and_words_are_marked(corpus):
    corpus.path.write_text("w1x w2\n\nw3\n")
    assert "one sentence" in corpus.run(objective="albert", dupe_factor=1).err
    (record,) = read_records(corpus.output)
    first, second = parts(record)[:: -1 if record["sentence_order_labels"][0] else 1]
    assert first + second == [1, SUFFIX, 2]
    (record,) = made(corpus, objective="roberta")
    assert record["word_marks"][:8] == [0, 1, 2, 1, 0, 1, 0, 0]
    corpus.path.write_text("w1\n\nw3\n")
    assert "cannot be cut in two" in corpus.refusal(objective="albert")


def test_the_masking_flags_travel_in_the_records(corpus):
    flags = {"masked_lm_prob": 0.4, "do_whole_word_mask": True, "max_seq_length": 100}
    corpus.run(objective="roberta", **flags)
    records = PretrainingRecords([str(corpus.output)], len(TOKENS), 2)
    assert records.shape.header.whole_word_mask and records.shape.max_predictions_per_seq == 40
    examples = records.first(10)
    counts = examples.targets["masked_lm_weights"].sum(axis=1)
    assert (
        counts.tolist() == np.rint(0.4 * examples.lengths).tolist() and MASK in examples.token_ids
    )


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ({"masked_lm_only": True}, "Drop --masked_lm_only"),
        ({"pack_documents": "always"}, "Drop --pack_documents"),
        ({"masked_lm_prob": 0.6}, "--masked_lm_prob=0.5 or less"),
    ],
)
def test_flags_that_contradict_the_objective_are_refused(corpus, flags, remedy):
    assert remedy in corpus.refusal(objective="albert", **flags)


def test_training_masks_are_new_each_epoch_and_evaluation_masks_are_fixed(corpus):
    corpus.run(objective="roberta")
    records = PretrainingRecords([str(corpus.output)], len(TOKENS), 2, objectives.SPANBERT)
    stream, count = records.shuffled(index := records.index(), 0), len(index)
    epochs = [stream.read(epoch * count, count) for epoch in range(2)]
    first, second = (set(epoch.targets["masked_lm_ids"].ravel()) for epoch in epochs)
    assert len(first & second) < 0.3 * len(first)
    assert records.first(9).digest() == records.first(20).take(np.arange(9)).digest()


def test_left_to_right_reads_masked_records_as_the_text_they_were(corpus):
    corpus.run(max_seq_length=32)
    paths = [str(corpus.output)]
    examples = PretrainingRecords(paths, len(TOKENS), 2, objectives.LEFT_TO_RIGHT).first(50)
    steps = np.diff(examples.token_ids)
    words = (examples.token_ids[1:] < SUFFIX) & (examples.token_ids[:-1] < SUFFIX)
    assert MASK not in examples.token_ids and (steps[words] == 1).all()


def test_a_grown_vocabulary_is_accepted_and_another_is_refused(corpus):
    corpus.run(objective="electra")
    records = PretrainingRecords([str(corpus.output)], len(TOKENS), 2)
    records.check_vocabulary(Vocabulary((*TOKENS, "new")))
    with pytest.raises(BertError, match="another vocabulary than other.txt"):
        records.check_vocabulary(Vocabulary(("new", *TOKENS), "other.txt"))
    with pytest.raises(BertError, match="vocabulary of 9,005"):
        PretrainingRecords([str(corpus.output)], 9004, 2)


def read_stored(path, *changes):
    features = {name: np.array([(STORED | c)[name] for c in changes]) for name in STORED}
    path.write_bytes(encode_records(features))
    return PretrainingRecords([str(path)], 8, 2).first(len(changes))


def test_a_version_1_record_is_read(tmp_path):
    examples = read_stored(tmp_path / "r", {})
    assert examples.targets["masked_lm_ids"].tolist() == [[5, 6, 7]]
    assert fresh_masks.without_masks(examples).token_ids.tolist() == [2, 5, 6, 7, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"record_header": [2, 1]}], "format version 2.*Upgrade"),
        ([{"record_header": [1, 9, 3, 600000, 0, 4, 8, 0]}], "record_header is not valid"),
        ([{"record_header": [1, 1, 10**12, 600000, 0, 4, 8, 0]}], "record_header is not valid"),
        ([{}, {"record_header": [1, 1, 3, 150000, 0, 4, 8, 0]}], "record 2: .*other settings"),
        ([{"word_marks": [0, 1, 1, 1, 0, 1]}], "record 1: word_marks marks padding"),
        ([{"word_marks": [2, 1, 1, 1, 0, 0]}], "record 1: word_marks marks .* as text"),
    ],
)
def test_a_bad_record_is_refused(tmp_path, changes, message):
    with pytest.raises(BertError, match=message):
        read_stored(tmp_path / "r", *changes)


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "albert", "modernbert"])
@pytest.mark.parametrize("objective", ["bert", "albert", "roberta"])
def test_another_familys_records_have_its_layout_and_spaces(tmp_path, family, objective):
    model, sentences = write_folder(tmp_path / "model", family), ["The cat sat.", "It was here."]
    (tmp_path / "text").write_text(f"{sentences[0]} \n{sentences[1]}\n")
    flags = {"input_file": tmp_path / "text", "output_file": tmp_path / "r", "short_seq_prob": 0}
    run(SCRIPT, **flags, init_checkpoint=model, objective=objective, max_seq_length=36)
    tokenizer = open_model(model).tokenizer()
    records = PretrainingRecords([str(tmp_path / "r")], len(tokenizer.vocabulary), 2).first(100)
    assert objective == "roberta" or tokenizer.mask_id in records.token_ids
    labels = records.targets.get("next_sentence_labels", [0])
    found = fresh_masks.without_masks(records).take(np.argmin(labels, keepdims=True))
    texts = [" ".join(sentences)] if objective == "roberta" else sentences
    first, second, *_ = *map(tokenizer.encode_spaced, texts), None
    expected = Examples.from_segments(tokenizer, [(first, second)])
    assert found.token_ids.tolist() == expected.token_ids.tolist()
    assert found.segment_ids.tolist() == expected.segment_ids.tolist()
