"""What the records hold, and what a poor corpus or command is told."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests import support
from tests.corpus.support import MASK, SCRIPT, SEP, SUFFIX, Numbered, read_arrays, texts


@pytest.fixture
def corpus(tmp_path):
    return Numbered(tmp_path)


def is_unbroken(ids):
    return bool(ids) and ids == list(range(ids[0], ids[0] + len(ids)))


def test_records_have_the_2018_layout(corpus):
    records = corpus.records(max_seq_length=48, max_predictions_per_seq=6)
    for index, (a, b) in enumerate(texts(records)):
        row = {name: values[index].tolist() for name, values in records.items()}
        length = len(a) + len(b) + 3
        padding = [0] * (48 - length)
        assert row["input_mask"] == [1] * length + padding
        assert row["segment_ids"] == [0] * (len(a) + 2) + [1] * (len(b) + 1) + padding
        assert row["input_ids"][length:] == padding
        count = min(6, max(1, round(length * 0.15)))
        assert row["masked_lm_weights"] == [1] * count + [0] * (6 - count)
        positions = row["masked_lm_positions"][:count]
        assert positions == sorted(set(positions) - {0, len(a) + 1, length - 1})
        assert positions[-1] < length
        assert not any(row["masked_lm_positions"][count:] + row["masked_lm_ids"][count:])


@pytest.mark.parametrize("packing", ["never", "always"])
def test_labels_tell_true_next_sentences_from_random_ones(corpus, packing):
    records = corpus.records(max_seq_length=64, dupe_factor=10, pack_documents=packing)
    labels, crossings = records["next_sentence_labels"][:, 0], 0
    for (a, b), is_random in zip(texts(records), labels, strict=True):
        assert is_unbroken(a) and is_unbroken(b)
        assert (corpus.document_of[a[-1]] != corpus.document_of[b[0]]) == is_random
        if not is_random and len(a) + len(b) < 61:  # nothing was trimmed
            assert b[0] == a[-1] + 1 and b[0] in corpus.sentence_starts
        assert not set(a) & set(b)
        crossings += any(corpus.document_of[t[0]] != corpus.document_of[t[-1]] for t in (a, b))
    assert bool(crossings) == (packing == "always")
    assert 0.45 < labels.mean() < 0.62


def test_each_pass_uses_every_sentence_once(tmp_path):
    corpus = Numbered(tmp_path, sentences=(2, 5))  # so short that no pair is trimmed
    records = corpus.records(dupe_factor=3, max_seq_length=160, pack_documents="never")
    used = []
    for (a, b), is_random in zip(texts(records), records["next_sentence_labels"], strict=True):
        used += a if is_random else a + b
    assert sorted(used) == sorted(corpus.ids * 3)


@pytest.mark.parametrize("probability", [0, 0.5])
def test_short_seq_prob_is_the_chance_of_a_shorter_target(tmp_path, probability):
    corpus = Numbered(tmp_path, documents=80, sentences=(70, 70), words=(1, 1))
    records = corpus.records(short_seq_prob=probability, max_seq_length=35, dupe_factor=10)
    # A document's first pair, if true, is exactly as long as its target: 32, or from 2 to 32.
    lengths = [len(a + b) for a, b in texts(records) if a[0] % 70 == 1 and b[0] == a[-1] + 1]
    assert np.mean(np.array(lengths) < 32) == pytest.approx(probability * 30 / 31, rel=0.15)


@pytest.mark.slow
def test_masked_lm_only_records_hold_all_the_text_and_train(corpus):
    records = corpus.records(masked_lm_only=True, max_seq_length=64)
    assert "next_sentence_labels" not in records and not records["segment_ids"].any()
    parts = [part for record in texts(records) for part in record]
    assert all(map(is_unbroken, parts)) and len(parts) > len(records["original"])
    assert all(corpus.document_of[part[0]] == corpus.document_of[part[-1]] for part in parts)
    assert sorted(sum(parts, [])) == sorted(corpus.ids * 2)
    assert not (records["original"][records["predicted"]] == SEP).any()

    corpus.run(masked_lm_only=True, vocab_file=support.MINI_BERT / "vocab.txt", dupe_factor=1)
    model = corpus.folder / "model"
    steps = {"num_train_steps": 1, "num_warmup_steps": 0, "max_eval_steps": 1}
    flags = {"init_checkpoint": support.MINI_BERT, "input_file": corpus.output, **steps}
    support.run("run_pretraining", "--do_train", "--do_eval", output_dir=model, **flags)
    scores = support.read_results(model)
    assert scores["masked_lm_loss"] > 0 and "next_sentence_loss" not in scores


@pytest.mark.parametrize("whole_words", [False, True])
def test_whole_word_masking(corpus, whole_words):
    corpus.path.write_text(corpus.path.read_text().replace("3 ", "3xx ").replace("7 ", "7x "))
    records = corpus.records(do_whole_word_mask=whole_words)
    inside_word = (records["original"][:, 1:] == SUFFIX) & (records["original"][:, :-1] <= SUFFIX)
    predicted = records["predicted"]
    assert predicted[:, 1:][inside_word].mean() > 0.1
    assert (predicted[:, 1:] == predicted[:, :-1])[inside_word].all() == whole_words


@pytest.mark.parametrize("masked_lm_only", [False, True])
def test_length_512_is_not_mostly_padding_on_short_documents(tmp_path, masked_lm_only):
    corpus = Numbered(tmp_path, documents=200, sentences=(3, 6))
    flags = {"max_seq_length": 512, "max_predictions_per_seq": 77, "masked_lm_only": masked_lm_only}
    assert corpus.records(**flags)["input_mask"].mean() > 0.85
    assert "mostly padding" in corpus.run(**flags, pack_documents="never").err


def test_short_documents_stay_apart_at_the_2018_length(tmp_path):
    corpus = Numbered(tmp_path, documents=100, sentences=(2, 3))
    for a, b in texts(corpus.records()):
        assert all(corpus.document_of[t[0]] == corpus.document_of[t[-1]] for t in (a, b))


def test_held_out_documents_are_in_no_training_record_of_any_run(corpus):
    held_out, found = corpus.folder / "held_out", []
    for flags in ({}, {"random_seed": -1, "max_seq_length": 256, "masked_lm_only": True}):
        corpus.run(held_out_file=held_out, held_out_fraction=0.2, **flags)
        kept, trained = (
            {corpus.document_of[i] for parts in texts(read_arrays(path)) for i in sum(parts, [])}
            for path in (held_out, corpus.output)
        )
        assert len(kept) in (5, 6, 7) and trained == set(range(30)) - kept
        found.append(kept)
    assert found[0] == found[1]


def test_output_files_are_even_and_each_is_a_shuffled_sample(corpus):
    paths = [corpus.folder / name for name in "abc"]
    corpus.run(output_file=",".join(map(str, paths)), dupe_factor=10, max_seq_length=32)
    starts = [read_arrays(path)["original"][:, 1] for path in paths]
    assert np.ptp([len(part) for part in starts]) <= 1
    for part in starts:
        assert len({corpus.document_of[first] for first in part}) == 30
        assert abs(np.corrcoef(part[1:], part[:-1])[0, 1]) < 0.15


def test_the_summary_gives_the_records_own_figures(corpus):
    result = corpus.run()
    records = read_arrays(corpus.output)
    shown, real = records["input_ids"][records["predicted"]], records["input_mask"]
    summary = " ".join(result.out.split())
    assert f"documents 30 sentences {len(corpus.sentence_starts)} " in summary
    assert (
        f"tokens {len(corpus.ids):,} records {len(real)} padding {1 - real.mean():.1%}" in summary
    )
    assert (
        f"{len(shown) / real.sum():.1%} of tokens: {np.mean(shown == MASK):.1%} [MASK]" in summary
    )
    assert f"next sentence {records['next_sentence_labels'].mean():.1%} random" in summary
    assert result.err == ""


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"sentences": (1, 1)}, "Most documents are one sentence"),
        ({"documents": 1, "sentences": (99, 99)}, "The corpus is one document"),
    ],
)
def test_a_corpus_unfit_for_pairs_is_pointed_to_masked_lm_only(tmp_path, shape, cause):
    corpus = Numbered(tmp_path, **shape)
    warning = corpus.run().err.splitlines()[0]
    assert cause in warning and "--masked_lm_only" in warning
    assert corpus.run(masked_lm_only=True).err == ""


def test_a_line_of_2000_tokens_is_split_and_none_of_it_is_lost(tmp_path):
    corpus = Numbered(tmp_path, documents=2, sentences=(1, 1), words=(2000, 2000))
    assert "Split 2 lines" in corpus.run(masked_lm_only=True, dupe_factor=1).out
    used = [i for parts in texts(read_arrays(corpus.output)) for i in sum(parts, [])]
    assert sorted(used) == corpus.ids
    pairs = corpus.records(dupe_factor=10)
    assert {i for a, b in texts(pairs) for i in a + b} == set(corpus.ids)
    assert pairs["next_sentence_labels"].mean() < 0.6


def test_too_few_predictions_for_the_length_are_warned_of(corpus):
    warning = corpus.run(max_seq_length=512).err
    assert "masks 4%" in warning and "--max_predictions_per_seq=77" in warning


def test_a_vocabulary_for_another_language_is_warned_of(corpus):
    corpus.path.write_text("Один два.\nТри w1.\n\nЧетыре.\nПять.\n")
    assert "[UNK]" in corpus.run().err


def test_special_tokens_in_the_text_are_ordinary_text(corpus):
    corpus.path.write_text("w1 [SEP] w2\n[MASK] w3\n\nw4 [CLS]\nw5\n")
    records = corpus.records()
    assert {len(parts) for parts in texts(records)} == {2} and MASK not in records["original"]


@pytest.mark.parametrize("masked_lm_only", [False, True])
def test_the_shortest_length_and_more_files_than_records(corpus, masked_lm_only):
    corpus.path.write_text("w1xxxxxx w2\n")
    flags = {"max_seq_length": 5, "masked_lm_only": masked_lm_only, "do_whole_word_mask": True}
    whole = corpus.content(**flags)
    corpus.run(**flags, num_shards=20)
    shards = [path.read_bytes() for path in sorted(corpus.output.parent.glob("r-*-of-00020"))]
    assert len(shards) == 20 and b"" in shards and b"".join(shards) == whole != b""
    assert "r-*-of-00020 is from another run" in corpus.run(**flags, num_shards=2).err


def test_vocabulary_and_casing_come_from_a_model(corpus):
    corpus.path.write_text("The Cat sat.\nIt WAS here.\n\nThey Went.\nWe Did not.\n")
    expected = corpus.content(vocab_file=support.MINI_BERT / "vocab.txt")
    assert corpus.content(vocab_file="", init_checkpoint=support.MINI_BERT) == expected
    message = corpus.refusal(vocab_file="", init_checkpoint=support.MINI_BERT, do_lower_case=False)
    assert "is uncased" in message


def test_paths_may_be_urls(corpus):
    tf.io.gfile.copy(str(corpus.path), "ram://corpus/text.txt", overwrite=True)
    corpus.run(input_file="ram://corpus/*.txt", output_file="ram://records/all")
    with tf.io.gfile.GFile("ram://records/all", "rb") as stream:
        assert stream.read() == corpus.content()


@pytest.mark.slow
def test_tensorflow_is_not_loaded(corpus):
    flags = [f"--{name}={value}" for name, value in corpus.flags().items()]
    code = f"import sys, {SCRIPT} as s; sys.exit(s.main({flags}) or 'tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=support.ROOT).returncode == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"input_file": "{}/nothing*"}, "matches no file"),
        ({"input_file": "{}/empty.txt"}, "empty.txt holds no text"),
        ({"input_file": "{}/corpus.txt,{}/mixed.txt"}, "mixed.txt, line 2: byte 0xe9"),
        ({"input_file": "{}/one.txt", "held_out_file": "{}/out/h"}, "none to train on"),
        ({"vocab_file": "{}/no_mask.txt"}, "has no line [MASK]"),
        ({"vocab_file": ""}, "Missing --vocab_file"),
        ({"output_file": "{}/corpus.txt"}, "both an input and an output"),
        ({"output_file": "{}/vocab.txt"}, "both an input and an output"),
        ({"held_out_file": "{}/out/r"}, "named twice"),
        ({"output_file": "{}/out"}, "is a folder"),
        ({"output_file": "{}/out/a,{}/out/b", "num_shards": "2"}, "numbers one name"),
        ({"num_jobs": "2"}, "--num_shards=2"),
        ({"job_index": "1"}, "below --num_jobs"),
        ({"held_out_fraction": "0.1"}, "needs --held_out_file"),
        ({"init_checkpoint": str(support.MINI_BERT), "max_seq_length": "512"}, "160 positions"),
        ({"max_seq_length": "4"}, "max_seq_length"),
        ({"max_seq_length": "99999999"}, "65,536"),
    ],
)
def test_refusals_leave_everything_as_it_was(corpus, flags, cause):
    (corpus.folder / "empty.txt").write_text("\n \n\u200b\n")
    (corpus.folder / "one.txt").write_text("w1\nw2\n")
    (corpus.folder / "mixed.txt").write_bytes("Zürich\n".encode() + b"caf\xe9\n")
    (corpus.folder / "no_mask.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    corpus.output.parent.mkdir()
    corpus.output.write_text("earlier records")

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in corpus.folder.rglob("*")}

    before = everything()
    assert cause in corpus.refusal(
        **{k: v.replace("{}", str(corpus.folder)) for k, v in flags.items()}
    )
    assert everything() == before
