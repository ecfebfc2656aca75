"""`--num_folds` and `--num_seeds`. Each further run has a folder of its own, so each resumes."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from official_bert.errors import log
from official_bert.io import files
from official_bert.report.content import Baseline, Repeats
from official_bert.settings import FineTuningSettings
from official_bert.training.assessment import baselines_of
from official_bert.training.run import Run

FOLDER = "repeats"

Execute = Callable[[Any], Run]  # takes settings

_RUN_NAME = re.compile(r"fold-\d+-of-\d+|seed-\d+")
_SEEDS = 2**31


def evaluating(settings: Any) -> Any:
    return dataclasses.replace(
        settings, do_eval=True, given_names=settings.given_names | {"do_eval"}
    )


def discard(output_dir: str) -> None:
    for name in filter(_RUN_NAME.fullmatch, files.list_dir(os.path.join(output_dir, FOLDER))):
        files.remove(os.path.join(output_dir, FOLDER, name))


def _repeated(settings: FineTuningSettings, name: str, **changes: Any) -> FineTuningSettings:
    """Settings that only train and evaluate, in the folder of this name."""
    log.info(f"Repeating the run as {name}.")
    dropped = {"do_predict": False, "predict_dir": None, "export_dir": None}
    return dataclasses.replace(
        evaluating(settings),
        **dropped | changes,
        output_dir=os.path.join(settings.output_dir, FOLDER, name),
        given_names=settings.given_names - dropped.keys() | {"do_eval"},
    )


def over_seeds(settings: FineTuningSettings, first: Run, execute: Execute) -> Repeats:
    """Every seed has the same dev set."""
    runs = {f"seed-{settings.seed}": first.scores}
    for seed in range(settings.seed + 1, settings.seed + settings.num_seeds):
        name = f"seed-{seed % _SEEDS}"
        runs[name] = execute(_repeated(settings, name, seed=seed % _SEEDS)).scores
    return Repeats(f"Scores over {len(runs)} seeds", runs)


def over_folds(settings: FineTuningSettings, execute: Execute) -> tuple[Repeats, list[Any]]:
    """Also each fold's records and answers, if an audit needs them."""
    runs, baselines, out_of_fold = {}, [], []
    for fold in range(settings.num_folds):
        name = f"fold-{fold + 1}-of-{settings.num_folds}"
        run = execute(_repeated(settings, name, fold=fold))
        runs[name] = run.scores
        baselines.append(baselines_of(run))
        if settings.given("do_audit"):
            out_of_fold.append((run.evaluation.records[""], run.evaluation.answers[""]))
        del run  # before the next is built
    return Repeats(f"Scores over {len(runs)} folds", runs, list(_means(baselines))), out_of_fold


def _means(by_fold: Sequence[Sequence[Baseline]]) -> Iterator[Baseline]:
    for own in zip(*by_fold, strict=True):
        names = [name for name in own[0].scores if all(name in one.scores for one in own)]
        yield own[0]._replace(scores={n: float(np.mean([b.scores[n] for b in own])) for n in names})
