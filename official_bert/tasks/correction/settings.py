"""The settings of `run_corrector.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class CorrectionSettings(FineTuningSettings):
    for_inference = ("text_column", "label_column", "min_edit_probability", "max_passes")

    train_file: Source = setting(
        None,
        "Sentences with their corrections: a table, M2, or NAME.src beside NAME.tgt or NAME.ref0. "
        "A file of texts alone is clean prose, in which errors are made.",
    )
    clean_file: Source = setting(None, "Clean prose to make errors in, beside train_file's pairs.")
    predict_file: Source = setting(None, "Texts to correct: a table, or one on each line.")
    text_column: str | None = setting(None, "The column of the texts that have errors.")
    label_column: str | None = setting(None, "The column of a correction, or of a list of them.")
    do_eval: bool = setting(False, "Give GLEU on eval_file, and write report.html.")
    do_predict: bool = setting(False, "Correct predict_file, in predictions.jsonl.")
    error_rate: float = setting(0.15, "The share of words that get an error that is made.", most=1)
    max_tags: int = setting(5000, "The model learns this many of the commonest edits.", least=2)
    head_learning_rate: float = setting(1e-3, "The peak rate of the layer on top of the encoder.")
    max_seq_length: int = setting(
        128,
        "Tokens in a window. A longer sentence gets several.",
        least=3,
        stored=True,
        section="Corrections (a fine-tuned model knows its own)",
    )
    min_edit_probability: float = setting(
        0.5, "A word changes only if the model is this sure that it is wrong.", most=1, stored=True
    )
    max_passes: int = setting(
        4, "How often a sentence is read and edited, at most.", most=20, stored=True
    )
