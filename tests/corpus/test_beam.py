"""Apache Beam's records and vocabularies, beside the local runner's."""

import collections
import contextlib
import importlib.util
import json
import runpy
import sys

import numpy as np
import pytest

import official_bert
from official_bert.corpus import reading
from official_bert.corpus.objectives import OBJECTIVES
from official_bert.io import files
from tests import support
from tests.corpus.support import Numbered, read_arrays, texts

needs_beam = pytest.mark.skipif(
    not importlib.util.find_spec("apache_beam"), reason="needs the extra `beam`"
)
DIRECT = {"runner": "DirectRunner"}
# An objective for each kind of record. The others differ only in training.
KINDS = {
    (one.records, one.crosses_documents): one.name
    for one in reversed(OBJECTIVES.values())
    if one.name != "xlm"  # which Beam does not make
}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_CHARACTERS", 2000)
    return Numbered(tmp_path, documents=60)


@pytest.fixture
def small_buckets(monkeypatch):
    from official_bert.corpus import on_beam

    monkeypatch.setattr(on_beam, "TOKENS_PER_BUCKET", 1200)
    monkeypatch.setattr(on_beam, "TOKENS_PER_PART", 5000)
    return on_beam


def outcome(corpus, **flags):
    """What a run prints from its summary on, and everything that it leaves."""
    held_out = {"held_out_file": corpus.output.with_name("held_out"), "held_out_fraction": 0.2}
    printed = corpus.run(num_shards=3, **held_out, **flags).out
    left = {path.name: path.read_bytes() for path in corpus.output.parent.iterdir()}
    return printed[printed.index("Training:") :], left


def test_without_beam_the_install_command_is_named(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    assert 'pip install "official_bert[beam]"' in corpus.refusal(**DIRECT)


@needs_beam
@pytest.mark.parametrize("objective", KINDS.values())
def test_one_bucket_gives_the_local_bytes_and_summary(corpus, objective):
    # Files that end inside a document, after one and before one, and one that is empty.
    lines = corpus.path.read_text().splitlines(keepends=True)
    blank = lines.index("\n", 200)
    for number, part in enumerate([lines[:5], [], lines[5:blank], lines[blank:400], lines[400:]]):
        (corpus.folder / f"part-{number}").write_text("".join(part))
    flags = {"input_file": corpus.folder / "part-*", "objective": objective, "max_seq_length": 48}
    assert outcome(corpus, **flags, **DIRECT) == outcome(corpus, **flags)


@needs_beam
def test_many_buckets_give_true_labels_local_statistics_and_mixed_shards(corpus, small_buckets):
    flags = {"dupe_factor": 20, "max_seq_length": 48}
    local, ours = corpus.records(**flags), corpus.records(**flags, **DIRECT)
    for name in ("input_mask", "next_sentence_labels", "masked_lm_weights", "segment_ids"):
        assert ours[name].mean() == pytest.approx(local[name].mean(), abs=0.02)
    assert len(ours["input_ids"]) == pytest.approx(len(local["input_ids"]), rel=0.02)
    a, b = np.array([[corpus.document_of[text[0]] for text in pair] for pair in texts(ours)]).T
    is_random = ours["next_sentence_labels"][:, 0] == 1
    assert ((a != b) == is_random).all()
    assert abs(np.corrcoef(a[is_random], b[is_random])[0, 1]) < 0.15  # B is from anywhere
    assert (
        len(set(a[:200])) > 45 and len(set(a[:200] % 5)) == 5
    )  # and so are a file's first records


@needs_beam
@pytest.mark.parametrize("between", ["\n\n", "\n"], ids=["many documents", "one"])
def test_every_token_is_written_once(corpus, small_buckets, monkeypatch, between):
    monkeypatch.setattr(small_buckets, "CHARACTERS_PER_SECTION", 3000)
    corpus.path.write_text(corpus.path.read_text().replace("\n\n", between))
    sizes, make_batch = [], small_buckets.make_batch
    monkeypatch.setattr(
        small_buckets, "make_batch", lambda *a: sizes.append(len(a[3].positions)) or make_batch(*a)
    )
    printed = corpus.run(masked_lm_only=True, dupe_factor=1, **DIRECT).out
    used = [i for parts in texts(read_arrays(corpus.output)) for i in sum(parts, [])]
    assert sorted(used) == corpus.ids
    assert f"documents      {60 if between != chr(10) else 1}\n" in printed
    assert len(sizes) == 5 and max(sizes) < 0.4 * sum(sizes)


@needs_beam
def test_a_retried_bundle_duplicates_nothing(corpus, small_buckets, monkeypatch):
    expected, calls = outcome(corpus, **DIRECT), collections.Counter()

    def fail_once(stage, at):
        calls[stage] += 1
        if calls[stage] == at:
            raise OSError(f"a worker was lost in {stage}")

    def failing_records(content, split=small_buckets._framed_records):
        for record in split(content):
            fail_once("records", 30)
            yield record

    @contextlib.contextmanager
    def failing_files(path, binary=False, writing=files.writing):
        with writing(path, binary) as stream:
            yield stream
            fail_once("before a rename", 2)
        fail_once("after a part", 3)
        if path.endswith("training-1"):
            fail_once("after a shard", 1)

    monkeypatch.setattr(small_buckets, "_framed_records", failing_records)
    monkeypatch.setattr(files, "writing", failing_files)
    # This runner retries a bundle that fails. DirectRunner can repeat every bundle.
    assert outcome(corpus, runner="BundleBasedDirectRunner") == expected
    assert calls["after a shard"] > 1 and len(calls) == 4
    assert outcome(corpus, **DIRECT, direct_runner_bundle_repeat=1) == expected


@needs_beam
def test_a_vocabulary_is_the_local_one(corpus):
    written = []
    corpus.path.write_text(corpus.path.read_text() * 2)
    for flags in ({}, DIRECT):
        path = corpus.folder / f"learnt{len(flags)}.txt"
        support.run(
            "create_vocab", input_file=corpus.path, output_file=path, vocab_size=400, **flags
        )
        written.append(path.read_text())
    assert written[0] == written[1] and len(written[0].split()) == 400


@needs_beam
def test_faults_of_the_corpus_are_told_plainly_and_leave_nothing(corpus):
    corpus.path.write_text('{"text": "w1"}\n{"text": \n')
    assert "corpus.txt, line 2: not valid JSON" in corpus.refusal(**DIRECT)
    corpus.path.write_text("\n")
    assert "holds no text" in corpus.refusal(**DIRECT)
    assert not list(corpus.output.parent.iterdir())


@needs_beam
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"runner": "Quick"}, "--runner=Quick: Unexpected pipeline runner"),
        ({"max_seq_lenght": 9}, "Did you mean --max_seq_length?"),
        ({"direct_num_worker": 2}, "Did you mean --direct_num_workers?"),
        ({"direct_running_mode": "fast"}, "direct_running_mode"),
        ({"runner": "FlinkRunner", "parallelism": 2, "dupe_facter": 2}, "mean --dupe_factor?"),
        ({"runner": "", "direct_num_workers": 2}, "There is no flag --direct_num_workers"),
        ({"num_workers": 2}, "--direct_num_workers=2"),
        ({"num_jobs": 2, "num_shards": 2}, "Drop --num_jobs"),
    ],
)
def test_wrong_flags_are_refused(corpus, flags, message):
    assert message in corpus.refusal(**DIRECT | flags)


@needs_beam
def test_the_example_of_bulk_prediction(tmp_path):
    lines = ["The people of the [MASK].", "", "A [MASK] city."]
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    main = runpy.run_path(str(support.ROOT / "examples" / "beam_predict.py"))["main"]
    main(str(support.MINI_BERT), str(tmp_path / "*.txt"), str(tmp_path / "out"))
    rows = [json.loads(row) for p in tmp_path.glob("out*") for row in p.read_text().splitlines()]
    expected = dict(zip(lines[::2], official_bert.load(support.MINI_BERT)(lines[::2]), strict=True))
    assert {row["text"]: row["answer"] for row in rows} == expected and len(rows) == 2
