"""Teacher and student side by side: score, size and speed."""

import logging
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.cli.job import Job
from official_bert.io import text_files
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import named_weights
from official_bert.tasks.embedding.head import SentenceVectors
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)

COMPARISON_FILE = "comparison.txt"

_TIMED_TOKENS = 4096  # of each replica
_LEAST_SECONDS = 0.2


class Contender(NamedTuple):
    task: Network  # whose weights are counted
    predictor: Predictor  # which is timed
    scores: Mapping[str, float]

    @classmethod
    def encoder(cls, job: Job, task: Network, scores: Mapping[str, float]) -> "Contender":
        """Timed without a head, since fine-tuning will replace that."""
        encoder = SentenceVectors(task.bert, task.max_seq_length)
        return cls(task, job.predictor(encoder, "eval_batch_size"), scores)


def _timed_sample(examples: Examples, tokens: int) -> Examples:
    """Spread over all of them, in case they are sorted."""
    count = min(len(examples), math.ceil(tokens / examples.lengths.mean()))
    return examples.take(np.arange(count) * len(examples) // count)


def _speed(job: Job, predictor: Predictor, sample: Examples) -> float:
    """Examples a second, by the clock. A first call does the tracing."""
    predictor.predict(sample if job.hardware.static_shapes else sample.take(np.arange(1)))
    started, done = time.perf_counter(), 0
    # Workers must run the same batches, so they go on until each has had enough.
    while not done or job.hardware.largest(int(time.perf_counter() - started < _LEAST_SECONDS)):
        predictor.predict(sample)
        done += len(sample)
    return done / (time.perf_counter() - started)


def _parameters(task: Network) -> int:
    weights = named_weights(task).items()
    return sum(math.prod(w.shape) for name, w in weights if not name.startswith(task.idle_weights))


def compare(job: Job, teacher: Contender, student: Contender, examples: Examples) -> None:
    """Writes `comparison.txt`, and shows it. Speed is measured on some of `examples`."""
    sample = _timed_sample(examples, _TIMED_TOKENS * job.hardware.replicas)
    both, rows = (teacher, student), [["", "teacher", "student", "student/teacher"]]

    def add(name: str, style: str, theirs: float | None, ours: float) -> None:
        ratio = f"{ours / theirs:.3g}" if theirs else ""
        rows.append([name, "" if theirs is None else f"{theirs:{style}}", f"{ours:{style}}", ratio])

    for name, value in sorted(student.scores.items()):
        if f"eval_{name}" not in student.scores:  # a classifier's loss is there under two names
            add(name, ".4f", teacher.scores.get(name), value)
    add("layers", "d", *(one.task.bert.config.num_hidden_layers for one in both))
    add("hidden size", "d", *(one.task.bert.config.hidden_size for one in both))
    add("parameters", ",d", *(_parameters(one.task) for one in both))
    add("megabytes", ",.1f", *(_parameters(one.task) * 4e-6 for one in both))
    add("examples a second", ",.1f", *(_speed(job, one.predictor, sample) for one in both))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
    job.write(COMPARISON_FILE, text_files.write_lines, lines)
    log.info("\n".join(f"  {line}" for line in lines))


def write_scores(job: Job, teacher: Mapping[str, float], student: Mapping[str, float]) -> None:
    """Writes `eval_results.txt`: the student's scores, and the teacher's after `teacher_`."""
    job.write_scores({**student, **{f"teacher_{name}": value for name, value in teacher.items()}})
