"""The settings of an encoder with no head, and of `extract_features.py`."""

import re

from official_bert.errors import require
from official_bert.settings import (
    PREDICTION_BATCH,
    EncodingSettings,
    HardwareSettings,
    StoredModelSettings,
    TaskSettings,
    setting,
)


class EmbeddingSettings(TaskSettings):
    for_inference = ("text_column",)

    text_column: str | None = setting(None, "The texts' column. Found if it has a usual name.")
    max_seq_length: int = setting(128, "Longer texts are truncated.", least=3, stored=True)
    predict_batch_size: int = setting(32, PREDICTION_BATCH)


class FeatureSettings(StoredModelSettings, HardwareSettings, EncodingSettings):
    input_file: str = setting(
        None, "A text a line, a pair separated by ' ||| ', or a table.", required=True
    )
    text_column: str | None = setting(
        None, "A table's column of texts. Found if it has a usual name."
    )
    output_file: str = setting(
        None,
        "Gets a line of JSON for each text, or a vector if it ends in .npy.",
        required=True,
    )
    layers: str = setting("-1,-2,-3,-4", "Blocks whose output is written: 0 is first, -1 last.")
    max_seq_length: int = setting(128, "Longer texts are truncated.", least=3)
    batch_size: int = setting(32, PREDICTION_BATCH, alias="predict_batch_size")
    pooling: str = setting(
        "auto",
        "How tokens become one vector: mean, cls, max, or auto, which is a sentence-transformers "
        "model's own pooling and otherwise the mean.",
        choices=("auto", "mean", "cls", "max"),
        section="Sentence vectors (layers defaults to -1, and max_seq_length to the model's own)",
    )
    normalize: bool = setting(False, "Scale vectors to length 1. A model knows its own.")
    use_one_hot_embeddings: bool = setting(
        False, "Accepted and ignored: results are the same.", section="Hardware"
    )

    @property
    def writes_vectors(self) -> bool:
        return self.output_file.lower().endswith(".npy")

    def check(self) -> None:
        super().check()
        require(
            re.fullmatch(r" *-?\d+ *(, *-?\d+ *)*", self.layers),
            "--layers must be whole numbers separated by commas, such as --layers=-1,-2.",
        )
        require(
            self.writes_vectors or self.given_names.isdisjoint({"pooling", "normalize"}),
            "--pooling and --normalize write a NumPy array. "
            "Give an --output_file that ends in .npy.",
        )
