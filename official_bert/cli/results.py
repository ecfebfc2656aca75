"""What a run leaves beside its weights: scores, predictions, the report and an export."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.resume import ResumeState
from official_bert.checkpoints.source import ModelSource
from official_bert.cli.flags import Flags, given
from official_bert.cli.training_run import RESULT_FILES
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.report import Report, write_report
from official_bert.training.hardware import Hardware
from official_bert.training.history import History

log = logging.getLogger(__name__)


class Results:
    """The half of `Job` that writes. Only the chief does."""

    model: ModelSource
    step: int  # of the weights in use; 0 if they come from init_checkpoint

    def __init__(self, flags: Flags, hardware: Hardware) -> None:
        self.flags, self.hardware = flags, hardware
        self.folder = ModelFolder(flags.output_dir)
        self._export_dir = given(flags, "export_dir", "")
        for name, path in (("output_dir", self.folder.path), ("export_dir", self._export_dir)):
            if files.exists(path) and not files.is_dir(path):
                raise BertError(f"--{name}={path} is a file. Name a folder.")
        if flags.do_train or given(flags, "do_predict"):
            self.refuse_to_overwrite_inputs(*RESULT_FILES)

    def refuse_to_overwrite_inputs(self, *names: str) -> None:
        """`names` are files that the run writes in `output_dir`."""
        for flag in ("train_file", "eval_file", "predict_file", "unlabeled_file"):
            path = given(self.flags, flag)
            if path and any(files.same_path(path, self.folder.file(name)) for name in names):
                raise BertError(
                    f"--{flag}={path} would be overwritten by this run. Move or rename it."
                )

    @functools.cached_property
    def history(self) -> History:
        """The losses and evaluations of the run that made the model, if it is in `output_dir`."""
        return ResumeState(self.folder).history() if self.step else History()

    def export(self) -> None:
        """Writes the next serving version under `export_dir`, if that is given."""
        if self.flags.export_dir and self.hardware.is_chief:
            from official_bert.export.serving import export_serving
            from official_bert.inference.stored import stored_task

            # Read again, because the task in use may be distributed or in half precision.
            version = export_serving(stored_task(self.model), self._export_dir)
            log.info(f"Exported {version}")

    def write(self, name: str, write: Callable[..., None], *arguments: Any) -> None:
        """Calls `write(path, *arguments)` for a file in `output_dir`, on the chief only."""
        if self.hardware.is_chief:
            write(self.folder.file(name), *arguments)
            log.info(f"Wrote {self.folder.file(name)}")

    def write_report(self, report: Report, dev_file: str | None = None) -> None:
        """Writes `report.html`, with this run's curves."""
        facts = {"Dev file": dev_file, **report.facts} if dev_file else report.facts
        report = dataclasses.replace(report, history=self.history, step=self.step, facts=facts)
        self.write("report.html", write_report, report)

    def write_scores(self, scores: Mapping[str, float]) -> None:
        """Writes `eval_results.txt`, and shows it."""
        lines = [
            f"{name} = {value if isinstance(value, int) else str(np.float32(value))}"
            for name, value in sorted({**scores, "global_step": self.step}.items())
        ]
        self.write("eval_results.txt", text_files.write_lines, lines)
        log.info("\n".join(f"  {line}" for line in lines))
