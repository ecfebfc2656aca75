"""The settings of `export_model.py`."""

from official_bert.errors import require, require_extra
from official_bert.settings import Settings, Source, StoredModelSettings, setting
from official_bert.tasks.classification.glue_tasks import TASK_NAMES, find_task

FORMATS = ("hub", "serving", "huggingface", "tf1", "litert", "onnx")


class FormatSettings(Settings):
    """Those that `Model.export` takes too."""

    export_dir: str = setting(None, "The folder to write into.", required=True, section="Export")
    format: str | None = setting(None, "What to write. It is required.", choices=FORMATS)
    max_seq_length: int | None = setting(
        None, "Longer texts are truncated. A model knows its own.", least=3
    )
    archive: bool = setting(False, "For hub: also write the .tar.gz files that hosting needs.")
    int8: bool = setting(
        False, "For litert and onnx: int8 weights, in as little as a quarter of the space."
    )
    eval_file: Source = setting(None, "For onnx: a dev set, to score the export beside the model.")
    task_name: str | None = setting(
        None,
        f"One of {', '.join(TASK_NAMES)}. The model takes its labels and its pairing.",
        section="A classifier or regressor (a model of ours knows its own)",
    )
    labels: str | None = setting(
        None, "The classes, in the order of the outputs, separated by commas."
    )
    text_pair: bool = setting(False, "The model takes pairs of texts.")
    doc_stride: int | None = setting(
        None,
        "Context pieces from the start of a window to the next.",
        stored=True,
        section="Question answering (a model of ours knows its own; see run_squad.py)",
    )
    max_query_length: int | None = setting(None, "Longer questions are truncated.", stored=True)
    max_answer_length: int | None = setting(None, "The most pieces in an answer.", stored=True)
    version_2_with_negative: bool = setting(False, "The model may give no answer.", stored=True)
    null_score_diff_threshold: float | None = setting(
        None, "How readily it gives none.", least=None, stored=True
    )

    def check(self) -> None:
        super().check()
        require(self.format, f"Missing --format, one of {', '.join(FORMATS)}.")
        require(self.format == "hub" or not self.archive, "--archive needs --format=hub.")
        has_int8 = self.format in ("litert", "onnx")
        require(has_int8 or not self.int8, "--int8 needs --format=litert or --format=onnx.")
        require(self.format == "onnx" or not self.eval_file, "--eval_file needs --format=onnx.")
        if self.format == "onnx":
            require_extra("onnx", "--format=onnx")
        if self.task_name:
            find_task(self.task_name)


class ExportSettings(FormatSettings, StoredModelSettings):
    pass
