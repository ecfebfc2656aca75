"""The settings of `run_tagger.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class TaggingSettings(FineTuningSettings):
    for_inference = ("text_column", "label_column", "labels", "predict_format", "document_context")
    result_files = ("predictions.conll", "predictions.jsonl")

    train_file: Source = setting(
        None, "CoNLL or CoNLL-U; or a table of words and tags, or of texts and entity spans."
    )
    predict_file: Source = setting(None, "CoNLL or CoNLL-U; or raw text, as lines or in a table.")
    predict_format: str = setting(
        "auto",
        "conll gives predictions.conll, text gives predictions.jsonl, and auto looks at the file.",
        choices=("auto", "conll", "text"),
    )
    text_column: str | None = setting(None, "The words' or text's column, by name or from 1.")
    labels: str | None = setting(
        None,
        "The names of tags that are numbers, from 0: separated by commas, or a file that has one "
        "on each line.",
    )
    keep_labels: bool = setting(
        False, "Keep the initial model's labels that the training file lacks."
    )
    do_predict: bool = setting(False, "Tag predict_file.")
    label_column: str | None = setting(
        None,
        "The tags' or spans' column, by name or from 1. In CoNLL the default is the last, or upos.",
        stored=True,
        section="Tags and windows (a fine-tuned model knows its own)",
    )
    max_seq_length: int = setting(
        128, "Tokens in a window. Longer text gets several.", least=3, stored=True
    )
    document_context: bool = setting(
        False, "Let windows run through a document's sentences.", stored=True
    )
    freeze_encoder: bool = setting(
        False, "Train only a BiLSTM on the last four blocks, as in the paper.", stored=True
    )
