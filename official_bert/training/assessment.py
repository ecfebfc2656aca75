"""How good a finished run's model is: intervals, baselines and warnings.

They go to the terminal, `report.html` and `evaluation.json`.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from official_bert.errors import log
from official_bert.io import sources, text_files
from official_bert.report import write_report
from official_bert.report.content import (
    Baseline,
    History,
    Interval,
    Repeats,
    Report,
    score_range,
    shown_scores,
)
from official_bert.settings import Source
from official_bert.training import intervals
from official_bert.training.run import Run

EVALUATION_FILE = "evaluation.json"
FORMAT_VERSION = 1

_NEAR_CHANCE = 0.05  # of the way from chance to a perfect score
_VALUES_PER_SUBSET = 500_000
_ALWAYS_SHOWN = ("learning_rate", "num_train_epochs", "train_batch_size", "seed")  # after training
_REMEDY = "Check the labels, and try more rows, more epochs or another learning rate."


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """This thread's, each once."""
    thread, messages = threading.get_ident(), list[str]()

    def keep(record: logging.LogRecord) -> bool:
        is_ours = record.thread == thread and record.levelno >= logging.WARNING
        if is_ours and record.getMessage() not in messages:
            messages.append(record.getMessage())
        return True

    log.addFilter(keep)
    try:
        yield messages
    finally:
        log.removeFilter(keep)


def baselines_of(run: Run) -> list[Baseline]:
    return run.task.compared_with(run.train_records, run.evaluation.records[""])


def _intervals_of(run: Run) -> dict[str, Interval]:
    task, found = run.task, dict[str, Interval]()
    for suffix, answers in run.evaluation.answers.items() if task.subset_size else ():
        records, size = run.evaluation.records[suffix], task.subset_size
        if isinstance(answers, np.ndarray):  # of thousands of labels, perhaps
            size = min(size, _VALUES_PER_SUBSET // answers[0].size)
        names = shown_scores(run.scores)
        scores = {n.removesuffix(suffix): run.scores[n] for n in names if n.endswith(suffix)}
        score_subset = functools.partial(task.score_subset, records, answers)
        own = intervals.intervals(scores, task.groups(records), score_subset, size)
        found |= {name + suffix: interval for name, interval in own.items()}
    return found


def shortcomings(
    scores: Mapping[str, float], lowest: Mapping[str, float], baselines: Sequence[Baseline]
) -> Iterator[str]:
    """`lowest` has the lower end of each score's interval, or its worst of several runs."""
    for baseline in baselines:
        theirs = baseline.scores
        if (name := baseline.chance) in scores and (ends := score_range(name)):
            low = lowest.get(name, scores[name])
            if not low > theirs[name] + _NEAR_CHANCE * (ends[1] - theirs[name]):
                yield (
                    f"cannot be told from chance: {name} is {scores[name]:.4f}, or as low as "
                    f"{low:.4f}, and the {baseline.name} baseline has {theirs[name]:.4f}"
                )
                continue
        for name in filter(scores.__contains__, baseline.to_beat):
            # The margin is for rounding.
            if (theirs[name] - scores[name]) * (-1 if "loss" in name else 1) > 1e-6:
                yield (
                    f"is below the {baseline.name} baseline: {name} is {scores[name]:.4f}, "
                    f"against {theirs[name]:.4f}"
                )
                break


def _settings_of(run: Run) -> dict[str, Any]:
    """Those that were given or chosen. Rows in memory go by their name."""
    settings, found = run.settings, {}
    for name, field in settings.fields().items():
        value, is_usual = getattr(settings, field.name), settings.do_train and name in _ALWAYS_SHOWN
        if name == field.name and (
            is_usual or name in settings.given_names or value != field.default
        ):
            found[name] = sources.name_of(value) if field.type == Source else value
    return found | {"max_seq_length": run.task.length}


def assess(run: Run) -> Report:
    """The task's report, with what every task has."""
    step, record = run.folder.step, run.folder.newest_record()
    report = run.report or Report("Evaluation", run.scores)
    model = run.folder.prefix(step) if step else run.settings.init_checkpoint
    report = dataclasses.replace(
        report,
        step=step,
        history=record.history if step and record else History(),
        facts={**report.facts, "Model": model},
        base_model=run.settings.init_checkpoint if run.settings.do_train else None,
        settings=_settings_of(run),
    )
    if not (run.scores and run.evaluation.answers):
        return report
    report = dataclasses.replace(report, intervals=_intervals_of(run), baselines=baselines_of(run))
    # A TPU runs only what was compiled for it.
    return report if run.settings.strategy == "tpu" else run.task.explained(report, run.network)


def publish(run: Run, report: Report, repeats: Mapping[str, Repeats], warnings: list[str]) -> None:
    """`warnings` are being collected, so they gain those that are given here."""
    report = dataclasses.replace(report, repeats=repeats, warnings=warnings)
    if report.scores or repeats:
        log.info("\n".join(_summary(report)))
    lowest = {name: low for name, (low, _) in report.intervals.items()}
    for fault in shortcomings(report.scores, lowest, report.baselines):
        log.warning(f"The model {fault}. {_REMEDY}")
    for kind, own in repeats.items():
        means, lowest = ({n: s[key] for n, s in own.summary().items()} for key in ("mean", "min"))
        for fault in shortcomings(means, lowest, own.baselines or report.baselines):
            log.warning(f"Over the {kind}, the model {fault}. {_REMEDY}")
    if report.scores or repeats:
        run.write(EVALUATION_FILE, text_files.write_json, _finite(_content(report)))
    if run.report or repeats:
        run.write("report.html", write_report, report)


def _summary(report: Report) -> Iterator[str]:
    flags = (f"{name}={value}" for name, value in report.settings.items() if name in _ALWAYS_SHOWN)
    if report.base_model:
        yield ", ".join([f"Base model: {report.base_model}", *flags])
    for title, rows, notes in report.score_tables():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"{title}:"
        for name, *cells in rows:
            line = "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            yield line.rstrip()
        yield from (f"  {note}" for note in notes)


def _content(report: Report) -> dict[str, Any]:
    def described(baselines: Sequence[Baseline]) -> dict[str, Any]:
        return {one.name: {"scores": one.scores, "note": one.note} for one in baselines}

    return {
        "format_version": FORMAT_VERSION,
        "base_model": report.base_model,
        "settings": report.settings,
        "global_step": report.step,
        "scores": report.scores,
        "intervals": report.intervals,
        "calibration_error": report.coverage and report.coverage.calibration_error,
        "baselines": described(report.baselines),
        **{
            kind: {"scores": own.summary(), "runs": own.runs, "baselines": described(own.baselines)}
            for kind, own in report.repeats.items()
        },
        "warnings": report.warnings,
    }


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
