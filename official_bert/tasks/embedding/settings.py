"""The settings of `run_embedder.py` and of `extract_features.py`."""

import re

from official_bert.errors import require
from official_bert.settings import (
    PREDICTION_BATCH,
    EncodingSettings,
    FineTuningSettings,
    HardwareSettings,
    Source,
    StoredModelSettings,
    setting,
)

_PROMPT_NAME = "Put this prompt of the model's before each text, such as query or document."


class EmbeddingSettings(FineTuningSettings):
    for_inference = (
        *("text_column", "text_b_column", "label_column", "negative_columns", "prompt_name"),
    )

    train_file: Source = setting(
        None,
        "A table of anchor,positive and any negatives; of two texts and a score; of text,label; or "
        "of texts alone. Or a BEIR folder.",
    )
    predict_file: Source = setting(None, "Texts to embed: a table, or a text on each line.")
    do_predict: bool = setting(False, "Write predict_file's vectors, in predictions.jsonl.")
    text_column: str | None = setting(None, "The anchor or first text. Usual names are found.")
    text_b_column: str | None = setting(None, "The positive or second text.")
    negative_columns: str | None = setting(None, "Negatives, or lists of them: a,b.")
    label_column: str | None = setting(None, "A pair's score, or a single text's label.")
    max_seq_length: int = setting(
        128, "Longer texts are truncated. A sentence model knows its own.", least=3, stored=True
    )
    predict_batch_size: int = setting(32, PREDICTION_BATCH)
    pooling: str | None = setting(
        None,
        "How tokens become one vector. Default: the model's own, or the mean.",
        choices=("mean", "cls", "max", "lasttoken"),
        section="Vectors",
    )
    query_prompt: str | None = setting(None, "Put before each anchor, such as 'query: '.")
    document_prompt: str | None = setting(None, "Put before each positive and negative.")
    prompt_name: str | None = setting(None, f"For predict_file. {_PROMPT_NAME}")
    matryoshka_dims: str | None = setting(
        None, "Also train the first so many values of each vector, such as 128,64.", stored=True
    )
    num_hard_negatives: int = setting(
        0,
        "Find this many negatives for each pair with the first weights, among all the documents.",
        least=0,
        most=64,
    )
    similarity_scale: float = setting(
        20.0, "What the loss multiplies cosines by: 1 / temperature.", least=0.01, most=1000
    )
    learning_rate: float = setting(
        2e-5, "The peak of the learning-rate schedule.", section="Training"
    )
    num_train_epochs: float = setting(1.0, "Passes over the training set. A small set gets more.")

    @property
    def smaller_sizes(self) -> list[int]:
        sizes = self.matryoshka_dims.split(",") if self.matryoshka_dims else []
        require(
            all(re.fullmatch(r" *[1-9]\d{0,5} *", size) for size in sizes),
            "--matryoshka_dims must be whole numbers separated by commas, such as 128,64.",
        )
        return sorted(set(map(int, sizes)), reverse=True)

    def check(self) -> None:
        super().check()
        _ = self.smaller_sizes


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
    prompt_name: str | None = setting(None, _PROMPT_NAME)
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
            self.writes_vectors
            or self.given_names.isdisjoint({"pooling", "normalize", "prompt_name"}),
            "--pooling, --normalize and --prompt_name write a NumPy array. "
            "Give an --output_file that ends in .npy.",
        )
