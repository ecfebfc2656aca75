import random

import pytest

from official_bert.server.batching import Batcher, QueueFull


def rows(*texts):
    return [{"text": text} for text in texts]


class Recorder:
    """A token is a character. Requests that come before `running` all wait together."""

    def __init__(self, max_batch_tokens=100, max_queued_rows=10_000):
        self.calls = []
        self.batcher = Batcher(lambda row: len(row["text"]), max_batch_tokens, max_queued_rows)

    def upper(self, rows):
        self.calls.append(texts := [row["text"] for row in rows])
        if "bad" in texts:
            raise ValueError("bad")
        return [text.upper() for text in texts]

    def submit(self, *texts):
        return self.batcher.submit(self.upper, rows(*texts))

    def drain(self, futures, batches_at_once=1):
        with self.batcher.running(batches_at_once):
            return [future.exception(30) or future.result().answers for future in futures]


def test_waiting_requests_are_joined_up_to_the_tokens():
    recorder, texts = Recorder(max_batch_tokens=6), ["a", "bb", "ccc", "dddddddd", *"e" * 20]
    assert recorder.drain(list(map(recorder.submit, texts))) == [[text.upper()] for text in texts]
    assert sorted(recorder.calls)[:2] == [["a", "bb", "ccc"], ["dddddddd"]]
    assert max(map(len, recorder.calls)) == 6


def test_a_batch_takes_half_of_the_requests():
    recorder = Recorder()
    recorder.drain([recorder.submit("a") for _ in range(10)])
    assert list(map(len, recorder.calls)) == [5, 5]


def test_long_rows_are_not_in_a_call_with_short_ones():
    recorder = Recorder(max_batch_tokens=1000)
    recorder.drain([recorder.submit("a" * length) for length in (100, 5, 200, 9) * 2])
    assert [list(map(len, call)) for call in recorder.calls[:2]] == [[5, 9], [100, 200]]


def test_a_large_request_holds_up_no_small_one():
    recorder = Recorder(max_batch_tokens=4)
    recorder.drain([recorder.submit(*["aa"] * 100), recorder.submit("b")])
    assert ["b"] in recorder.calls[:3]


def test_requests_for_other_methods_are_not_mixed():
    recorder = Recorder()
    lengths = recorder.batcher.submit(lambda rows: [len(row["text"]) for row in rows], rows("bb"))
    futures = [lengths, *map(recorder.submit, "abc")]
    assert recorder.drain(futures) == [[2], ["A"], ["B"], ["C"]]


def test_a_bad_request_fails_alone_and_no_answer_is_swapped():
    generator, recorder = random.Random(0), Recorder()
    requests = [
        [
            "bad"
            if generator.random() < 0.01
            else f"r{number}x{row}" + "y" * generator.randrange(9)
            for row in range(generator.choice([0, 1, 1, 1, 3, 40]))
        ]
        for number in range(400)
    ]
    results = recorder.drain([recorder.submit(*texts) for texts in requests], 2)
    assert 10 < sum("bad" in texts for texts in requests) < 100
    for texts, result in zip(requests, results, strict=True):
        if "bad" in texts:
            assert isinstance(result, ValueError)
        else:
            assert result == [text.upper() for text in texts]
    assert recorder.batcher.queued_rows == 0


def test_a_row_that_cannot_be_measured_or_gets_no_answer_fails_alone():
    recorder = Recorder()
    silent = recorder.batcher.submit(lambda rows: [], rows("a"))
    unmeasured, unanswered, good = recorder.drain(
        [recorder.submit(1), silent, recorder.submit("b")]
    )
    assert (type(unmeasured), type(unanswered), good) == (TypeError, ValueError, ["B"])


def test_a_cancelled_request_leaves_the_queue():
    recorder = Recorder(max_queued_rows=3)
    first = recorder.submit("a", "b")
    with pytest.raises(QueueFull):
        recorder.submit("c", "d")
    first.cancel()
    assert recorder.drain([recorder.submit("c", "d")]) == [["C", "D"]]
    assert [sorted(call) for call in recorder.calls] == [["c", "d"]]
