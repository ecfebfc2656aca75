"""Where each GLUE and XNLI task keeps its texts and labels."""

from collections.abc import Mapping
from typing import NamedTuple

from official_bert.errors import BertError

_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_INFERENCE = ("contradiction", "entailment", "neutral")


class Table(NamedTuple):
    """One tab-separated file. Columns count from 0, and -1 is the last."""

    file: str
    texts: tuple[int, ...]
    label: int | None = None
    has_header: bool = True
    language: str | None = None  # keep only the rows whose first column says this
    submission: str | None = None  # the GLUE server's name for this file's predictions


class GlueTask(NamedTuple):
    name: str
    labels: tuple[str, ...] | None  # None for a regression
    train: Table
    # By the suffix of their results: "" for the main set, "_mismatched" for MNLI's second.
    dev: Mapping[str, Table]
    test: Mapping[str, Table]

    @property
    def text_pair(self) -> bool:
        return len(self.train.texts) == 2


def _usual(
    name: str, labels: tuple[str, ...] | None, train: Table, test_texts: tuple[int, ...] = ()
) -> GlueTask:
    test = Table("test.tsv", test_texts or train.texts, submission=f"{name}.tsv")
    return GlueTask(name, labels, train, {"": train._replace(file="dev.tsv")}, {"": test})


_TRAIN = "train.tsv"
_GLUE = (
    _usual("CoLA", _BINARY, Table(_TRAIN, texts=(3,), label=1, has_header=False), test_texts=(1,)),
    _usual("SST-2", _BINARY, Table(_TRAIN, texts=(0,), label=1), test_texts=(1,)),
    _usual("MRPC", _BINARY, Table(_TRAIN, texts=(3, 4), label=0)),
    _usual("STS-B", None, Table(_TRAIN, texts=(7, 8), label=9)),
    _usual("QQP", _BINARY, Table(_TRAIN, texts=(3, 4), label=5), test_texts=(1, 2)),
    _usual("QNLI", _ENTAILMENT, Table(_TRAIN, texts=(1, 2), label=3)),
    _usual("RTE", _ENTAILMENT, Table(_TRAIN, texts=(1, 2), label=3)),
    _usual("WNLI", _BINARY, Table(_TRAIN, texts=(1, 2), label=3)),
    GlueTask(
        "MNLI",
        _INFERENCE,
        train=Table(_TRAIN, (8, 9), -1),
        dev={
            "": Table("dev_matched.tsv", (8, 9), -1),
            "_mismatched": Table("dev_mismatched.tsv", (8, 9), -1),
        },
        test={
            "": Table("test_matched.tsv", (8, 9), submission="MNLI-m.tsv"),
            "_mismatched": Table("test_mismatched.tsv", (8, 9), submission="MNLI-mm.tsv"),
            "_diagnostic": Table("diagnostic.tsv", (1, 2), submission="AX.tsv"),
        },
    ),
)
TASK_NAMES = (*(task.name for task in _GLUE), "XNLI")
SUBMISSION_FILES = tuple(str(table.submission) for task in _GLUE for table in task.test.values())


def _spelling(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def find_task(name: str, language: str = "zh", train_language: str | None = None) -> GlueTask:
    """Case and hyphens do not matter. The languages are XNLI's."""
    xnli = GlueTask(
        "XNLI",
        _INFERENCE,
        train=Table(f"multinli/multinli.train.{train_language or language}.tsv", (0, 1), 2),
        dev={"": Table("xnli.dev.tsv", (6, 7), 1, language=language)},
        test={"": Table("xnli.test.tsv", (6, 7), language=language)},
    )
    for task in (*_GLUE, xnli):
        if _spelling(task.name) == _spelling(name):
            return task
    raise BertError(f"There is no task {name!r}. Use --task_name= one of {', '.join(TASK_NAMES)}.")
