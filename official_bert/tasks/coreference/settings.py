"""The settings of `run_coreference.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class CoreferenceSettings(FineTuningSettings):
    for_inference = ("text_column", "label_column")
    result_files = ("predictions.conll", "predictions.jsonl")

    train_file: Source = setting(
        None,
        "CoNLL-2012, as a file, a folder or a glob; a table of texts with clusters; or doccano's "
        "entities and relations.",
    )
    eval_file: Source = setting(None, "The dev set, in those formats or GAP's. Default: held out.")
    predict_file: Source = setting(
        None, "CoNLL-2012, a table of texts, or a text file that is one document."
    )
    text_column: str | None = setting(None, "The texts' column. Found if it has a usual name.")
    label_column: str | None = setting(None, "The clusters' column.")
    do_predict: bool = setting(False, "Write predictions.conll, or predictions.jsonl.")
    train_batch_size: int = setting(
        1, "Stretches of a document in one update. Each has four windows.", section="Training"
    )
    head_learning_rate: float = setting(1e-3, "The peak rate of the layers on top of the encoder.")
    max_seq_length: int = setting(
        192,
        "Tokens in a window. A document gets as many as it needs.",
        least=8,
        stored=True,
        section="Coreference (a fine-tuned model knows its own)",
    )
    singletons: bool | None = setting(
        None,
        "Also give clusters of one mention. Default: if the training set has any.",
        stored=True,
    )
