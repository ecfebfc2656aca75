"""What both kinds of distillation share: the teacher, and its comparison with the student."""

import dataclasses
import functools
import hashlib
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints.formats import huggingface
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.heads import Network, SentenceVectors
from official_bert.modeling.layers import named_weights
from official_bert.tasks.base import Task, load_network
from official_bert.tasks.classification.head import Classification
from official_bert.tasks.distillation.settings import DistillationSettings, Recipe
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Predictor
from official_bert.training.run import Run

COMPARISON_FILE = "comparison.txt"
TEACHER = "teacher_"  # before the names of its scores

_TIMED_TOKENS = 4096  # of each replica
_LEAST_SECONDS = 0.2


def _speed(hardware: Hardware, predictor: Predictor, sample: Examples) -> float:
    """Examples a second, by the clock. A first call does the tracing."""
    predictor.predict(sample if hardware.static_shapes else sample.take(np.arange(1)))
    started, done = time.perf_counter(), 0
    # Workers must run the same batches, so they go on until each has had enough.
    while not done or hardware.largest(int(time.perf_counter() - started < _LEAST_SECONDS)):
        predictor.predict(sample)
        done += len(sample)
    return done / (time.perf_counter() - started)


def _used_weights(network: Network) -> list[Any]:
    weights = sorted(named_weights(network).items())
    return [weight for name, weight in weights if not name.startswith(network.idle_weights)]


def _described(config: BertConfig) -> str:
    """Stored caches and resume states were made without this field."""
    return dataclasses.replace(config, classifier_dropout=None).to_json_string()


def compare(run: Run, teacher: Network, student: Network, examples: Examples) -> None:
    """Writes `comparison.txt`, and shows it. Speed is measured on some of `examples`."""
    total, tokens = len(examples), _TIMED_TOKENS * run.hardware.replicas
    count = min(total, math.ceil(tokens / examples.lengths.mean()))
    sample = examples.take(np.arange(count) * total // count)  # spread out, in case they are sorted
    both, rows = (teacher, student), [["", "teacher", "student", "student/teacher"]]

    def speed(network: Network) -> float:
        if not isinstance(student, Classification):  # fine-tuning will replace the head
            network = SentenceVectors(network.bert, network.max_seq_length)
        predictor = Predictor(network, run.hardware, run.settings.batch_size("eval"))
        return _speed(run.hardware, predictor, sample)

    def add(name: str, style: str, theirs: float | None, ours: float) -> None:
        ratio = f"{ours / theirs:.3g}" if theirs else ""
        rows.append([name, "" if theirs is None else f"{theirs:{style}}", f"{ours:{style}}", ratio])

    for name, value in sorted(run.scores.items()):
        # A classifier's loss is there under two names.
        if f"eval_{name}" not in run.scores and not name.startswith(TEACHER):
            add(name, ".4f", run.scores.get(TEACHER + name), value)
    add("layers", "d", *(one.bert.config.num_hidden_layers for one in both))
    add("hidden size", "d", *(one.bert.config.hidden_size for one in both))
    sizes = [sum(math.prod(weight.shape) for weight in _used_weights(one)) for one in both]
    add("parameters", ",d", *sizes)
    add("megabytes", ",.1f", *(size * 4e-6 for size in sizes))
    add("examples a second", ",.1f", *map(speed, both))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
    run.write(COMPARISON_FILE, text_files.write_lines, lines)
    log.info("\n".join(f"  {line}" for line in lines))


class StudentTask(Task):
    best_metric = "loss"
    subset_size = 0  # no intervals: these answers are already means
    settings: DistillationSettings
    build_teacher: Callable[..., Network]  # `build`, for the teacher's encoder

    def __init__(
        self, settings: Any, model: ModelSource, teacher: ModelSource, recipe: Recipe
    ) -> None:
        super().__init__(settings, model)
        self.teacher, self.recipe = teacher, recipe

    @functools.cached_property
    def teacher_network(self) -> Any:
        """First read by `build`, so that it is on the run's hardware."""
        return load_network(self.teacher, self.build_teacher)

    @functools.cached_property
    def teacher_key(self) -> str:
        """A hash of all that decides the teacher's outputs, however and wherever it is stored."""
        network, own = self.teacher_network, self.teacher.metadata
        described = _described(network.bert.config), own.score_mean, own.score_scale
        digest = hashlib.sha256(repr(described).encode())
        for weight in _used_weights(network):
            digest.update(weight.numpy().data)
        return digest.hexdigest()[:16]

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        sizes = None if settings.init_checkpoint else settings.bert_config_file
        return super().identity() | {
            "teacher_checkpoint": self.teacher_key,
            "bert_config_file": _described(huggingface.read_config(sizes)) if sizes else None,
            "num_warmup_steps": settings.given("num_warmup_steps", "unset"),
            **dataclasses.asdict(self.recipe),
        }

    def on_training_start(self, run: Run) -> None:
        files.remove(run.folder.file(COMPARISON_FILE))
