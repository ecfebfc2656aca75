"""The labelling loop: the rows whose labels are likeliest wrong, and the rows to label next."""

import dataclasses
import os
import random
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from sklearn.preprocessing import normalize

from official_bert.batching.windows import TextPair
from official_bert.checkpoints.metadata import METADATA_FILE
from official_bert.checkpoints.source import ModelSource, Overrides
from official_bert.errors import BertError, log, require
from official_bert.io import files, frames
from official_bert.io.tables import Row, Table
from official_bert.io.tables.table import listed
from official_bert.io.tables.writing import writing_csv
from official_bert.modeling.heads import SentenceVectors
from official_bert.tasks.base import TRAIN, load_network
from official_bert.tasks.classification import labels, probe
from official_bert.tasks.classification.columns import TextTable
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel
from official_bert.tasks.classification.settings import ClassificationSettings
from official_bert.tasks.classification.task import ClassificationTask
from official_bert.training.hardware import Hardware
from official_bert.training.output_dir import OutputDir
from official_bert.training.predictor import Predictor

AUDIT_FILE, TO_LABEL_FILE = "label_audit.csv", "to_label.csv"

_LEAST_ROWS, _MOST_ROWS = 10, 100_000
_MOST_LOGITS = 20_000_000
_MOST_UNLABELLED = 20_000  # of a larger file, a sample is considered
_MOST_TO_LABEL = 5000
_CANDIDATES_A_CHOICE = 10
_TFIDF_COMPONENTS = 100


class Listing(NamedTuple):
    """Some of a table's rows, and for each the columns that are added."""

    table: Table
    rows: list[Row]
    added: list[dict[str, Any]]

    def _numbered(self) -> list[dict[str, Any]]:
        pairs = zip(self.rows, self.added, strict=True)
        return [{self.table.unit: row.line, **own} for row, own in pairs]

    def write(self, path: str) -> None:
        def cell(value: Any) -> str:
            if isinstance(value, list):
                return ", ".join(value)
            return f"{value:.6g}" if isinstance(value, float) else str(value)

        columns, added = self.table.columns, self._numbered()
        with writing_csv(path) as write_row:
            write_row([*columns, *(frames.unused_name(name, columns) for name in added[0])])
            for row, own in zip(self.rows, added, strict=True):
                write_row([*row.cells, *map(cell, own.values())])
        log.info(f"Wrote {path}")

    def taken_from(self, data: Any) -> Any:
        """As rows of the same kind as `data`, which the table was made of."""
        positions = [row.line for row in self.rows]
        if isinstance(data, str | os.PathLike):
            data = [dict(zip(self.table.columns, row.cells, strict=True)) for row in self.rows]
        elif isinstance(data, list):
            data = [data[position] for position in positions]
        else:  # a Dataset's `take` counts rows
            data = (data.select if hasattr(data, "features") else data.take)(positions)
        return frames.with_answers(data, self.table, self._numbered())


def _model(settings: Any, trained: bool) -> ModelSource:
    """The one in `output_dir` if that is wanted and there, else the initial one, if any."""
    folder = OutputDir(dataclasses.replace(settings, do_train=False))
    has_model = settings.output_dir and files.exists(folder.file(METADATA_FILE))
    model = folder.model() if trained and has_model else folder.initial
    return model.resolved(Overrides.of(settings)) if model.weights else ModelSource()


def _task(settings: Any, model: ModelSource) -> ClassificationTask:
    """It holds no rows out."""
    plain = dataclasses.replace(settings, num_folds=0, do_train=False, do_eval=False)
    return ClassificationTask(plain, model)


def _read(task: ClassificationTask) -> tuple[Table, Rows]:
    unparsed = task.read(task.settings.train_file, TRAIN)
    rows = task.prepare(unparsed)
    count, most = len(rows.texts), min(_MOST_ROWS, _MOST_LOGITS // task.problem.size)
    require(
        count <= most,
        f"{rows.path} has {count:,} rows, over the limit of {most:,} for --do_audit and "
        "--num_to_label. Give it in parts.",
    )
    return unparsed.source.table, rows


def _vectors(task: ClassificationTask, texts: Sequence[TextPair]) -> np.ndarray:
    """Of length 1. A pair has each text's, and how they differ and agree."""
    model, hardware = task.model, Hardware(task.settings)
    model.check_input(task.length, False)
    with hardware.scope():
        network = load_network(model, lambda bert: SentenceVectors(bert, task.length))
    sides = 1 if texts[0][1] is None else 2
    examples = task.encode_texts([(text or "", None) for pair in texts for text in pair[:sides]])
    vectors = Predictor(network, hardware)(examples, "Embedding")["vectors"]
    require(np.isfinite(vectors).all(), "The model's vectors are not finite. Try --dtype=fp32.")
    vectors = normalize(vectors - vectors.mean(axis=0))
    if sides == 1:
        return vectors
    first, second = vectors[::2], vectors[1::2]
    return normalize(
        np.hstack([first / 2, second / 2, abs(first - second), normalize(first * second)])
    )


def _views(task: ClassificationTask, texts: Sequence[TextPair]) -> list[Any]:
    """TF-IDF, then the model's vectors if there is a model."""
    from official_bert.tasks.classification.baselines import tfidf

    if not task.model.weights:
        log.info("No --init_checkpoint: using TF-IDF alone. A sentence model does better.")
    return [normalize(tfidf(texts)), *([_vectors(task, texts)] if task.model.weights else [])]


def _suggestions(problem: Problem, logits: np.ndarray) -> list[dict[str, Any]]:
    found = [{"suggested_label": problem.value(guess)} for guess in problem.decide(logits)]
    if (confidences := problem.confidences(logits)) is None:
        return found
    return [own | {"confidence": c} for own, c in zip(found, confidences.tolist(), strict=True)]


def _warn_of_lone_rows(problem: Problem, rows: Rows) -> None:
    targets = np.asarray(rows.labels)
    counts = np.bincount(targets) if isinstance(problem, SingleLabel) else targets.sum(axis=0)
    if lone := [problem.labels[index] for index in np.flatnonzero(counts == 1).tolist()]:
        log.warning(
            f"{rows.path}: only one row has {'each of ' * (len(lone) > 1)}{listed(lone)}, so no "
            "other row can confirm it, and it is listed as doubtful. Add rows of that label."
        )


def _out_of_fold(rows: Rows, folds: Sequence[tuple[Rows, np.ndarray]]) -> np.ndarray:
    """A row that is in no fold gets zeros."""
    logits = np.zeros((len(rows.texts), folds[0][1].shape[1]))
    places = {line: index for index, line in enumerate(rows.lines.tolist())}
    for dev, own in folds:
        logits[[places[line] for line in dev.lines.tolist()]] = own
    return logits


def audit(settings: ClassificationSettings, folds: Sequence[Any] = ()) -> Listing:
    """`folds` are the dev rows and logits of a cross-validation. Without them, a probe predicts."""
    task = _task(settings, _model(settings, trained=False))
    table, rows = _read(task)
    problem, truth = task.problem, np.asarray(rows.labels)
    require(
        len(truth) >= _LEAST_ROWS,
        f"{rows.path} has too few rows to predict each from the others: {len(truth)}. "
        f"--do_audit needs at least {_LEAST_ROWS}.",
    )
    if task.model.classifier_outputs:
        log.warning(
            "--init_checkpoint is fine-tuned. If it was trained on these rows, it has learnt their "
            "wrong labels too, and the audit will miss them."
        )
    if problem.labels:
        _warn_of_lone_rows(problem, rows)
    if folds:
        logits = _out_of_fold(rows, folds)
    else:
        logits = probe.logits(problem, _views(task, rows.texts), truth)
    if isinstance(problem, Score):
        name, values = "error", np.abs(logits[:, 0] - truth)
    elif isinstance(problem, MultiLabel):  # that of the row's least likely yes or no
        least = np.where(truth, logits, -logits).min(axis=1)
        name, values = "label_probability", scipy.special.expit(least)
    else:
        name, values = "label_probability", problem.outputs(logits)[np.arange(len(truth)), truth]
    scores = problem.scores(logits, truth, len(truth))
    shown = "eval_accuracy" if problem.labels else "eval_pearson"
    log.info(f"Out of fold, the predictions have {shown} = {scores[shown]:.4f}.")
    order = np.argsort(values if problem.labels else -values, kind="stable")
    suggested = zip(_suggestions(problem, logits[order]), values[order].tolist(), strict=True)
    by_line = {row.line: row for row in table}
    listed_rows = [by_line[line] for line in rows.lines[order].tolist()]
    return Listing(table, listed_rows, [own | {name: value} for own, value in suggested])


def _text_key(pair: TextPair) -> tuple[str, ...]:
    return tuple(" ".join((text or "").casefold().split()) for text in pair)


def _open_unlabelled(task: ClassificationTask) -> TextTable:
    known = [name for name in (task.metadata.text_column, task.metadata.text_b_column) if name]
    try:
        source = task.open_table(task.settings.unlabeled_file, labelled=False)
    except BertError as error:
        hint = f" The labelled texts are in {listed(known)}. Use that name in both files."
        raise BertError(f"{error}{hint * bool(known and 'column' in str(error))}") from None
    used, table = source.names_of(source.texts), source.table
    if table.has_header and table.columns[1:] and any(table.find(n) is None for n in known):
        log.warning(
            f"{table.path} has no column {listed(known)}, where the labelled texts are, so "
            f"{listed(used)} is read. If that is wrong, rename the right column."
        )
    return source


def _unlabelled_rows(source: TextTable, labelled: Sequence[TextPair]) -> list[Row]:
    """Those with a new text, or an even sample of them (reservoir sampling)."""
    seen = {hash(_text_key(pair)) for pair in (*labelled, ("", None))}
    rows, count, draw = list[Row](), 0, random.Random(0)
    for row in source.table:
        if (key := hash(_text_key(source.text_pair(row)))) not in seen:
            seen.add(key)
            count += 1
            if count <= _MOST_UNLABELLED:
                rows.append(row)
            elif (place := draw.randrange(count)) < _MOST_UNLABELLED:
                rows[place] = row
    source.log(count)
    if not rows:
        raise BertError(f"{source.table.path} has no text that is not labelled yet. Add some.")
    if count > len(rows):
        log.info(f"Choosing from a random {len(rows):,} of the {count:,} new texts.")
    return rows


def _uncertainty(problem: Problem, logits: np.ndarray) -> np.ndarray:
    """From 0 to 1: how near the two likeliest answers are. A score has no such measure."""
    if isinstance(problem, SingleLabel):
        return 1 - np.diff(np.sort(problem.outputs(logits), axis=1)[:, -2:], axis=1)[:, 0]
    confidences = problem.confidences(logits)
    return np.ones(len(logits)) if confidences is None else 2 * (1 - confidences)


def _spread_out(vectors: np.ndarray, uncertainty: np.ndarray, count: int) -> np.ndarray:
    """Clusters the most uncertain rows, and takes the one nearest to each centre."""
    from sklearn.cluster import KMeans  # not at the top, which every run imports

    most = _CANDIDATES_A_CHOICE * count if np.ptp(uncertainty) else None
    candidates = np.argsort(-uncertainty, kind="stable")[:most]
    if count >= len(candidates):
        return candidates
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct vectors than clusters
        clusters = KMeans(count, max_iter=10, random_state=0)
        weights = uncertainty[candidates] + 1e-6
        distances = clusters.fit_transform(vectors[candidates], sample_weight=weights)
    is_chosen = np.zeros(len(candidates), bool)
    for column in distances.T:
        is_chosen[np.where(is_chosen, np.inf, column).argmin()] = True
    return candidates[is_chosen]


def select(settings: ClassificationSettings) -> Listing:
    """Uncertainty is that of a probe on `train_file`, or else that of a trained head."""
    from sklearn.decomposition import TruncatedSVD

    count = settings.num_to_label
    require(count <= _MOST_TO_LABEL, f"--num_to_label is over the limit of {_MOST_TO_LABEL:,}.")
    task = _task(settings, _model(settings, trained=True))
    labelled = _read(task)[1] if settings.train_file else Rows("", [])
    source = _open_unlabelled(task)
    rows = _unlabelled_rows(source, labelled.texts)
    if len(rows) < count:
        log.warning(f"{source.table.path} has only {len(rows):,} new text(s), so all are listed.")
    texts, first = list(map(source.text_pair, rows)), len(labelled.texts)
    views, logits = _views(task, [*labelled.texts, *texts]), None
    if labelled.labels is not None:
        logits = probe.logits(task.problem, views, labelled.labels)[first:]
    elif task.model.classifier_outputs:
        task.problem, hardware = labels.stored_problem(task.model), Hardware(settings)
        with hardware.scope():
            network = load_network(task.described_model(), task.build)
        logits = task.answers(Rows("", texts), task.predictor(network, hardware, "predict"))
    else:
        log.info("No --train_file and no classifier: choosing rows that are unlike each other.")
    vectors = views[-1][first:]
    if not task.model.weights and len(rows) > count:
        size = min(_TFIDF_COMPONENTS, *vectors.shape)
        vectors = normalize(TruncatedSVD(size, random_state=0).fit_transform(vectors))
    uncertainty = np.ones(len(rows)) if logits is None else _uncertainty(task.problem, logits)
    chosen = _spread_out(vectors, uncertainty, count)
    added = [{}] * len(chosen) if logits is None else _suggestions(task.problem, logits[chosen])
    return Listing(source.table, [rows[index] for index in chosen], added)
