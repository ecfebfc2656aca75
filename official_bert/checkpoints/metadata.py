"""What a model folder records beside its config: `official_bert.json`."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from official_bert.errors import require
from official_bert.io import text_files

METADATA_FILE = "official_bert.json"
FORMAT_VERSION = 3
# The version that brought each key. Any other key needs the newest, which older releases refuse.
_KEY_VERSIONS = {
    **dict.fromkeys(("task", "task_name", "labels", "text_pair", "xnli_language"), 1),
    **dict.fromkeys(("do_lower_case", "max_seq_length", "gelu_form", "layer_norm_eps"), 1),
    **dict.fromkeys(("text_column", "text_b_column", "label_column"), 1),
    **dict.fromkeys(("doc_stride", "score_mean", "score_scale", "pooling", "normalize"), 1),
    **dict.fromkeys(("max_query_length", "max_answer_length", "num_sentences"), 1),
    **dict.fromkeys(("version_2_with_negative", "null_score_diff_threshold"), 1),
    **dict.fromkeys(("document_context", "freeze_encoder"), 1),
    **dict.fromkeys(("tokenizer", "objective", "generator_size"), 2),
}

EMBEDDING = "embedding"  # an encoder with no head
PRETRAINING = "pretraining"
CLASSIFICATION = "classification"
MULTI_LABEL = "multi_label"
REGRESSION = "regression"
QUESTION_ANSWERING = "question_answering"
TAGGING = "tagging"
ABSTRACTIVE = "abstractive_summarization"
TEXT_TASKS = (CLASSIFICATION, MULTI_LABEL, REGRESSION)  # one row of logits for a text

# The config's fields that a 2018 bert_config.json has no key for.
ARITHMETIC = ("gelu_form", "layer_norm_eps", "classifier_dropout")
# How a sentence model makes its vectors. Fine-tuning for another task keeps it.
VECTORS = (
    *("pooling", "normalize", "truncate_dim", "similarity"),
    *("prompts", "default_prompt_name", "pools_prompt"),
)


@dataclasses.dataclass(frozen=True)
class Metadata:
    """None means not recorded, as in a 2018 checkpoint, or of no use to the task."""

    task: str | None = None
    task_name: str | None = None
    labels: list[str] | None = None
    text_pair: bool | None = None
    do_lower_case: bool | None = None
    max_seq_length: int | None = None
    truncation_side: str | None = None  # "left" if a long text loses its start
    segment_ids: bool | None = None  # False if the second text of a pair has segment 0 too
    # See ARITHMETIC.
    gelu_form: str | None = None
    layer_norm_eps: float | None = None
    classifier_dropout: float | None = None
    xnli_language: str | None = None
    # The columns of the user's own table.
    text_column: str | None = None
    text_b_column: str | None = None
    label_column: str | None = None
    # Pieces between windows. A classifier that has none truncates.
    doc_stride: int | None = None
    # A regressor's score is its head's output times the scale, plus the mean.
    score_mean: float | None = None
    score_scale: float | None = None
    # Sentence vectors. See `sentence_model.py`.
    pooling: str | None = None
    normalize: bool | None = None
    truncate_dim: int | None = None  # only this many of a vector's first values are given
    embed_max_seq_length: int | None = None  # if it is not the task's
    prompts: dict[str, str] | None = None  # by name, to put before a text
    default_prompt_name: str | None = None
    pools_prompt: bool | None = None  # False if a prompt's tokens are left out of the pooling
    similarity: str | None = None  # how vectors are compared, if not by cosine
    # A corrector's known words, the commonest first.
    lexicon: list[str] | None = None
    # Pretraining other than BERT's own.
    objective: str | None = None
    generator_size: float | None = None
    # The file that holds the tokenizer, if that is not vocab.txt.
    tokenizer: str | None = None
    # Every other key: a setting of the model's own task, which checks it.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        values |= values.pop("settings")
        return {key: value for key, value in values.items() if value is not None}

    def updated(self, /, **values: Any) -> "Metadata":
        """With other values for fields or settings."""
        own = {key: values.pop(key) for key in list(values) if key not in _FIELD_TYPES}
        settings = {k: v for k, v in {**self.settings, **own}.items() if v is not None}
        return dataclasses.replace(self, **values, settings=settings)

    def save(self, path: str, least_version: int = 1) -> None:
        """In the oldest version that can describe the model, so that older releases read it."""
        content = self.to_dict()
        needed = (_KEY_VERSIONS.get(key, FORMAT_VERSION) for key in content)
        version = max([least_version, *needed])
        text_files.write_json(path, {"format_version": version, **content})

    @classmethod
    def from_file(cls, path: str) -> "Metadata":
        content = text_files.read_json_object(path)
        check_version(path, content.pop("format_version", None), FORMAT_VERSION)
        for key, value in content.items():
            fits = key not in _FIELD_TYPES or _has_type(value, _FIELD_TYPES[key])
            require(fits, f"{path}: {key} cannot be {value!r}. Restore the file.")
        return cls().updated(**content)


_FIELD_TYPES = {
    field.name: typing.get_args(field.type)[0]
    for field in dataclasses.fields(Metadata)
    if field.name != "settings"
}


def _has_type(value: Any, expected: Any) -> bool:
    if typing.get_origin(expected) is list:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if typing.get_origin(expected) is dict:
        return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
    return value is None or type(value) is expected or (expected is float and type(value) is int)


def check_version(path: str, found: Any, newest: int) -> None:
    is_valid = type(found) is int and found >= 1
    require(is_valid, f"{path} has no valid format_version. Restore the file.")
    require(
        found <= newest,
        f"{path} has format version {found}, but this release reads up to {newest}. "
        "Upgrade official_bert.",
    )
