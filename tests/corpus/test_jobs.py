"""The same records however the work is divided or interrupted, in bounded memory."""

import errno
import hashlib
import itertools
import json
import multiprocessing
import operator
import os
import signal
import subprocess
import sys
import time
import tracemalloc

import filelock
import numpy as np
import pytest

from official_bert.corpus import pipeline, reading, workspace
from official_bert.corpus.options import Corpus, RecordOptions
from official_bert.corpus.outputs import Outputs
from official_bert.corpus.workers import WorkerLost, Workers
from official_bert.tokenization import FullTokenizer
from tests import support
from tests.corpus.support import SCRIPT, Numbered, read_arrays, texts

SMALL_TASKS = (
    (reading, "BLOCK_CHARACTERS", 3000),
    (pipeline, "SENTENCES_PER_TASK", 150),
    (pipeline, "TOKENS_PER_BATCH", 4096),
)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    for module, name, size in SMALL_TASKS:
        monkeypatch.setattr(module, name, size)
    return Numbered(tmp_path)


def written(corpus):
    return {path.name: path.read_bytes() for path in corpus.output.parent.glob("[!.]*")}


def sharded(corpus):
    held_out = {"held_out_file": corpus.output.with_name("held_out"), "held_out_fraction": 0.2}
    return {"num_shards": 3, **held_out}


def expected_files(corpus, **flags):
    corpus.run(**flags)
    expected = written(corpus)
    for path in corpus.output.parent.iterdir():
        path.unlink()
    return expected


def run_with_fault(corpus, monkeypatch, step, fault, **flags):
    """Runs until `fault` is called, after a step has appended its bytes and before it counts."""
    commit, steps = workspace.Workspace.commit, itertools.count()

    def failing(self, *parts):
        if next(steps) == step:
            for name, content in (item for part in parts for item in part.appended.items()):
                with open(self.path(name), "ab") as stream:
                    stream.write(content[: len(content) // 2])
            fault()
        commit(self, *parts)

    with monkeypatch.context() as patch:
        patch.setattr(workspace.Workspace, "commit", failing)
        return support.call(SCRIPT, **corpus.flags(**flags)), next(steps)


def interrupt():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_the_seed_decides_the_records_and_the_worker_count_does_not(corpus):
    alone = corpus.content(num_workers=1)
    assert corpus.content(num_workers=3) == alone != corpus.content(random_seed=1)


def test_jobs_each_write_their_own_shards_of_the_same_records(corpus):
    flags = sharded(corpus)
    expected = expected_files(corpus, **flags)
    corpus.run(**flags, num_jobs=2, job_index=1)
    assert list(written(corpus)) == ["r-00001-of-00003"]
    corpus.run(**flags, num_jobs=2, job_index=0)
    assert written(corpus) == expected and len(expected) == 4


@pytest.mark.parametrize("masked_lm_only", [False, True])
def test_documents_survive_the_ends_of_blocks(corpus, monkeypatch, masked_lm_only):
    expected = corpus.content(masked_lm_only=masked_lm_only)
    monkeypatch.setattr(reading, "BLOCK_CHARACTERS", 1)
    assert corpus.content(masked_lm_only=masked_lm_only) == expected


def test_no_sentence_is_lost_between_tasks(corpus):
    corpus.run(masked_lm_only=True)
    used = [i for parts in texts(read_arrays(corpus.output)) for i in sum(parts, [])]
    assert sorted(used) == sorted(corpus.ids * 2)


def test_a_run_resumes_from_any_step_without_repeating_work(corpus, monkeypatch):
    flags = sharded(corpus)
    expected = expected_files(corpus, **flags)
    unbroken, steps = run_with_fault(corpus, monkeypatch, None, None, **flags)
    assert steps > 15
    for step in range(steps):
        for path in corpus.output.parent.iterdir():
            path.unlink()
        stopped, _ = run_with_fault(corpus, monkeypatch, step, interrupt, **flags)
        assert stopped.status == 130 and "same command" in stopped.err and not written(corpus)
        resumed, more_steps = run_with_fault(corpus, monkeypatch, None, None, **flags)
        assert written(corpus) == expected
        assert more_steps <= steps - step + 2  # each split creates its files again
        assert resumed.out.partition("Training:")[2] == unbroken.out.partition("Training:")[2] != ""


def test_a_full_disk_keeps_the_old_output_and_the_work(corpus, monkeypatch):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    expected, old = corpus.content(), corpus.content(random_seed=1)
    stopped, _ = run_with_fault(corpus, monkeypatch, 9, fill)
    assert stopped.status == 1 and "No space left" in stopped.err
    assert corpus.output.read_bytes() == old
    assert "Resuming" in corpus.run().out and corpus.output.read_bytes() == expected


@pytest.mark.parametrize("change", ["flag", "text", "version", "state", "file"])
def test_work_that_does_not_fit_is_not_used(corpus, monkeypatch, change):
    run_with_fault(corpus, monkeypatch, 9, interrupt)
    folder, flags = corpus.output.with_name(".r.work"), {}
    state = folder / workspace.STATE_FILE
    if change == "flag":
        flags = {"random_seed": 1}
    elif change == "text":
        corpus.path.write_text(corpus.path.read_text().replace("w11", "w12"))
    elif change == "version":
        state.write_text(json.dumps(json.loads(state.read_text()) | {"format_version": 2}))
    else:
        os.truncate(state if change == "state" else folder / "training.ids", 10)
    assert "Starting over" in corpus.run(**flags).err
    assert corpus.output.read_bytes() == corpus.content(**flags)


def test_the_fingerprint_keeps_its_released_form_unless_an_encoding_is_set(corpus):
    assert repr(Corpus(("a",), encoding="cp1251")) == (
        "Corpus(paths=('a',), input_format='auto', text_fields=('text',), language='en')"
    )
    assert repr(RecordOptions()) == (
        "RecordOptions(max_seq_length=128, max_predictions_per_seq=20, masked_lm_prob=0.15, "
        "whole_word_mask=False, short_seq_prob=0.1, dupe_factor=10, seed=12345, "
        "masked_lm_only=False, pack_documents='auto', held_out_fraction=0.0)"
    )
    paths, stat = (str(corpus.path),), corpus.path.stat()
    tokenizer = FullTokenizer(corpus.folder / "vocab.txt")
    released = (
        (np.__version__, sys.version_info[:2]),
        (Corpus(paths), [(stat.st_size, stat.st_mtime_ns)]),
        (tokenizer.vocabulary.tokens, True),
        (RecordOptions(), 1, 1, 0),
    )
    plain, encoded = (
        pipeline._fingerprint(
            Corpus(paths, encoding=e), tokenizer, RecordOptions(), Outputs(("r",))
        )
        for e in (None, "cp1251")
    )
    assert plain == hashlib.sha256(ascii(released).encode()).hexdigest() != encoded


def run_until_writing(corpus, action):
    """Runs the script with two workers in a new process, which does `action` at its first batch."""
    (temporary := corpus.folder / "temporary").mkdir()
    flags = [f"--{name}={value}" for name, value in corpus.flags(num_workers=2).items()]
    code = f"""
import os, {SCRIPT}
from official_bert.corpus import pipeline, reading, workspace
{"; ".join(f"{m.__name__.split('.')[-1]}.{name} = {size}" for m, name, size in SMALL_TASKS)}
workspace.SECONDS_BETWEEN_SAVES = 0
workspace.Workspace.start_syncing = lambda *_: {action}
raise SystemExit({SCRIPT}.main({flags}))
"""
    # The pipes close, and this returns, only once the workers have ended too.
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=support.ROOT,
        env=os.environ | {"TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
        timeout=300,
        start_new_session=True,
    )
    assert not list(temporary.iterdir())
    return result


@pytest.mark.slow
def test_a_killed_run_takes_its_workers_with_it_and_resumes(corpus):
    expected = expected_files(corpus)
    killed = run_until_writing(corpus, "os.kill(os.getpid(), 9)")
    assert killed.returncode == -signal.SIGKILL and not written(corpus)
    assert "Resuming" in corpus.run().out and written(corpus) == expected


@pytest.mark.slow
def test_a_lost_worker_is_reported():
    with Workers(2, None) as workers:
        assert list(workers.map(operator.is_, [None, 1] * 9)) == [True, False] * 9
        with pytest.raises(TypeError, match="In a worker"):
            list(workers.map(operator.add, [1]))
        for process in multiprocessing.active_children():
            os.kill(process.pid, signal.SIGKILL)
        with pytest.raises(WorkerLost, match="--num_workers"):
            list(workers.map(operator.is_, range(9)))


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 0.003, 0.01, 0.03])
def test_a_worker_killed_while_it_sends_results_does_not_hang_the_run(delay):
    with Workers(2, b"x") as workers, pytest.raises(WorkerLost):
        for index, _ in enumerate(workers.map(operator.mul, itertools.repeat(1 << 22))):
            if index == 5:
                time.sleep(delay)
                os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_slow_consumer_holds_back_the_tasks():
    tasks = itertools.count()
    with Workers(2, 1) as workers:
        results = workers.map(operator.add, tasks)
        assert next(results) == 1
        time.sleep(0.3)
        assert next(tasks) == 6


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", ["kill", "killpg"])  # a terminal signals the workers too
def test_a_signal_stops_a_run_with_workers_quietly(corpus, send, number):
    expected = expected_files(corpus)
    stopped = run_until_writing(corpus, f"os.{send}(os.getpid(), {int(number)})")
    assert stopped.returncode == 128 + number
    assert len(stopped.stderr.splitlines()) == 1 and "same command" in stopped.stderr
    assert "Resuming" in corpus.run().out and written(corpus) == expected


def test_two_runs_cannot_write_one_output(corpus):
    folder = corpus.output.with_name(".r.work")
    folder.mkdir(parents=True)
    with filelock.FileLock(folder / "lock"):
        assert "Another run" in corpus.refusal()


def test_work_dir_keeps_what_else_is_in_it(corpus):
    before = set(corpus.folder.iterdir())
    assert corpus.content(work_dir=corpus.folder) == corpus.content()
    assert set(corpus.folder.iterdir()) == before | {corpus.output.parent}


@pytest.mark.parametrize("between_documents", ["\n\n", "\n"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_corpus(corpus, monkeypatch, between_documents):
    monkeypatch.setattr(pipeline, "TOKENS_PER_BATCH", 1 << 14)
    text, peaks = "w1 w2 w3 w4 w5 w6 w7 w8 w9\n" * 9 + "w1" + between_documents, []
    (corpus.folder / "vocab.txt").write_text("w1\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    for copies in (1, 300, 3000):  # the first run loads the modules
        corpus.path.write_text(text * copies)
        tracemalloc.start()
        corpus.run(dupe_factor=1, num_workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]
