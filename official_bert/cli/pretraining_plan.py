"""A pretraining run's objective, settled from the flags, the model and the records."""

import logging
from collections.abc import Sequence
from typing import Any

from official_bert.checkpoints import metadata, source
from official_bert.cli.flags import given
from official_bert.cli.job import Job
from official_bert.cli.objectives import refuse_crowded_spans
from official_bert.cli.record_files import open_records
from official_bert.corpus.objectives import (
    BERT,
    ELECTRA,
    LEFT_TO_RIGHT,
    OBJECTIVES,
    Objective,
    RecordKind,
)
from official_bert.errors import BertError
from official_bert.modeling.heads import Network
from official_bert.tasks.objectives import fills_masks, make_task
from official_bert.tasks.pretraining.records import PretrainingRecords, RecordShape

log = logging.getLogger(__name__)


def _chosen(job: Job, kind: RecordKind) -> Objective:
    """The flag's, else the model's own. But a new run on masked records is BERT's by default."""
    flags, known = job.flags, job.model.metadata.objective or BERT.name
    if name := given(flags, "objective"):
        return OBJECTIVES[name]
    if job.model.require_config().left_to_right:
        return LEFT_TO_RIGHT
    if flags.do_train and not job.continuing and kind == RecordKind.MASKED:
        return BERT
    if known not in OBJECTIVES:
        raise BertError(
            f"The model was pretrained with {known}, which this release does not have. "
            "Give --objective, or upgrade official_bert."
        )
    return OBJECTIVES[known]


class PretrainingPlan:
    """It turns the job's model left to right, or back, if the objective needs that."""

    def __init__(self, job: Job, shape: RecordShape, first_path: str) -> None:
        self._job, self._shape = job, shape
        self.objective = objective = _chosen(job, shape.kind)
        if not objective.reads(shape.kind):
            *others, last = (o.name for o in OBJECTIVES.values() if o.reads(shape.kind))
            raise BertError(
                f"{first_path} holds records for --objective={', '.join(others)} or {last}, but "
                f"this run's is {objective.name}.\nGive one of those, or make the records with "
                f"create_pretraining_data.py --objective={objective.name}."
            )
        if shape.header:
            refuse_crowded_spans(objective, shape.header.masked_lm_prob)
        if job.flags["generator_size"].present and objective is not ELECTRA:
            raise BertError(f"--generator_size is for --objective={ELECTRA.name}. Drop it.")
        self._generator_size = job.setting("generator_size", (metadata.EMBEDDING,))
        if objective.left_to_right != job.model.require_config().left_to_right:
            job.model = job.model.settled(source.Overrides(left_to_right=objective.left_to_right))
            way = "from left to right" if objective.left_to_right else "both ways"
            log.info(f"With --objective={objective.name}, the model attends {way}.")

    def records(self, paths: Sequence[str]) -> PretrainingRecords:
        return open_records(paths, [self._job.model], self.objective)

    def build(self) -> Network:
        return self._job.build(
            lambda bert: make_task(bert, self.objective, self._shape, self._generator_size)
        )

    def described(self) -> metadata.Metadata:
        """A model of BERT's objective records none, so that earlier releases open it."""
        objective = self.objective
        return metadata.Metadata(
            metadata.PRETRAINING if fills_masks(objective) else metadata.EMBEDDING,
            objective=None if objective is BERT else objective.name,
            generator_size=self._generator_size if objective is ELECTRA else None,
        )

    def identity(self) -> dict[str, Any]:
        """What a continued run may not change. Every stored run has a `task` to compare with."""
        known = self.described()
        if not known.objective:
            return {}
        return {"task": f"{known.objective} pretraining", "generator_size": known.generator_size}
