"""The user's tables, read with the labels of the teacher."""

from official_bert.cli.classifier.own_data import OwnData
from official_bert.cli.distillation.labels import renamed
from official_bert.cli.job import Job
from official_bert.errors import BertError
from official_bert.io.tables.table import listed
from official_bert.tasks.classification.data import UnparsedRows, read_labelled
from official_bert.tasks.classification.label_cells import label_key, split_labels
from official_bert.tasks.classification.labels import problem_of
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score


class TaughtData(OwnData):
    """The labels are the model's, since a few rows need not show them all."""

    def _needs_dev(self, job: Job) -> bool:
        """With nothing but unlabelled text, some of that is held out instead."""
        flags = job.flags
        only_unlabelled = flags.unlabeled_file and not flags.train_file and not flags.eval_file
        return super()._needs_dev(job) and not only_unlabelled

    def _problem(self, job: Job, train: UnparsedRows | None) -> Problem:
        problem, rows = problem_of(job.model.metadata), train
        if isinstance(problem, Score):
            return problem
        if rows is None and job.flags.eval_file:
            self._known = job.model.metadata
            rows = read_labelled(self._open(job.flags.eval_file, labelled=True))
        split = split_labels if isinstance(problem, MultiLabel) else lambda cell: [cell]
        cells = dict.fromkeys(rows.cells if rows else [])
        used = {label_key(name): name for cell in cells for name in split(cell) if name.strip()}
        if rows is None or not used or used.keys() & map(label_key, problem.labels):
            return problem
        if used.keys() <= set(numbers := [str(index) for index in range(problem.size)]):
            return renamed(problem, numbers)
        raise BertError(
            f"{rows.source.table.path} has the labels {listed([*used.values()])}, but the teacher "
            f"has {listed(problem.labels)}.\nGive --teacher_labels: the table's name for each of "
            "the teacher's, in that order."
        )
