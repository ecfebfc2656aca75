"""New records against the recorded statistics and commands of the 2018 script."""

import hashlib
import json
import re

import numpy as np
import pytest

from benchmarks.costs.record_creation import sentence_documents
from official_bert.tokenization.vocabulary import Vocabulary
from tests import support
from tests.corpus.support import SCRIPT, read_arrays
from tests.support import DATA, REFERENCE

pytestmark = support.needs_shared

# Standard deviations over twelve seeds. Those of lengths are wide, in the 2018 script too, because
# one draw makes all the records of a long article short for a whole pass.
SPREAD_OVER_SEEDS = {
    "records_per_corpus_token": 0.0012,
    "mean_length": 1.9,
    "full_length_share": 0.031,
    "padding_share": 0.015,
    "mean_segment_b_length": 0.92,
    "mean_predictions": 0.28,
    "masked_share": 0.00003,
    "mask_token_share": 0.0006,
    "unchanged_share": 0.0005,
    "random_token_share": 0.0003,
    "random_next_share": 0.010,
    "partly_masked_word_share": 0.0007,
}


def statistics(path, vocabulary, corpus_tokens):
    records = read_arrays(path)
    lengths, predicted = records["input_mask"].sum(axis=1), records["predicted"]
    shown, original = records["input_ids"][predicted], records["original"][predicted]
    masked = shown == vocabulary.special_id("[MASK]")
    continues = np.array([token.startswith("##") for token in vocabulary.tokens])
    word = np.cumsum(~continues[records["original"]].ravel())
    pieces, hit = np.bincount(word), np.bincount(word, predicted.ravel())
    return {
        "records_per_corpus_token": len(lengths) / corpus_tokens,
        "mean_length": lengths.mean(),
        "full_length_share": np.mean(lengths == 128),
        "padding_share": 1 - lengths.mean() / 128,
        "mean_segment_b_length": records["segment_ids"].sum(axis=1).mean(),
        "mean_predictions": predicted.sum(axis=1).mean(),
        "masked_share": predicted.sum() / lengths.sum(),
        "mask_token_share": masked.mean(),
        "unchanged_share": np.mean(shown == original),
        "random_token_share": np.mean(~masked & (shown != original)),
        "random_next_share": records["next_sentence_labels"].mean(),
        "partly_masked_word_share": np.mean((hit < pieces)[(pieces > 1) & (hit > 0)]),
    }


@pytest.mark.parametrize("kind", ["plain", "whole_word"])
def test_statistics_match_the_2018_script(tmp_path, kind):
    recorded = json.loads((REFERENCE / "pretraining_stats.json").read_text())
    text = b"".join(sentence_documents([DATA / f"wikipedia/AA/wiki_0{n}" for n in range(3)]))
    assert hashlib.sha256(text).hexdigest() == recorded["corpus"]["sha256"]
    (tmp_path / "corpus.txt").write_bytes(text)
    vocab_file = support.hub_file("google-bert/bert-base-uncased", "vocab.txt")
    paths = {"input_file": tmp_path / "corpus.txt", "output_file": tmp_path / "records"}
    flags = [*recorded["flags"].split(), recorded[kind]["extra_flag"]]
    summary = support.run(SCRIPT, *flags, **paths, vocab_file=vocab_file, num_workers=1).out
    tokens = recorded["corpus"]["wordpiece_tokens"]
    assert re.search(f"documents +131\n.*\n +tokens +{tokens:,}\n", summary)

    found = statistics(tmp_path / "records", Vocabulary.from_file(vocab_file), tokens)
    assert found == {
        name: pytest.approx(recorded[kind][name], abs=3 * spread)
        for name, spread in SPREAD_OVER_SEEDS.items()
    }


@pytest.mark.parametrize("kind", ["plain", "whole_word"])
def test_reference_commands_run_as_written(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(REFERENCE)
    recorded = f"pretraining/{kind}.tfrecord"
    pattern = f"^ +create_pretraining_data.py (.*={recorded} .*)$"
    (command,) = re.findall(pattern, (REFERENCE / "README.md").read_text(), re.MULTILINE)
    support.run(SCRIPT, *command.replace(recorded, str(tmp_path / "records")).split())
    ours, theirs = read_arrays(tmp_path / "records"), read_arrays(recorded)
    assert {k: v.shape[1:] for k, v in ours.items()} == {k: v.shape[1:] for k, v in theirs.items()}
    assert len(ours["original"]) == pytest.approx(len(theirs["original"]), rel=0.25)
    our_ids, their_ids = set(ours["original"].flat), set(theirs["original"].flat)
    assert len(our_ids & their_ids) > 0.95 * len(their_ids)
