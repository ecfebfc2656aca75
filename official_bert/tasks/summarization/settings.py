"""The settings of `run_summarizer.py`."""

from official_bert.settings import FineTuningSettings, Source, setting

DECODER = ("decoder_layers", "decoder_start", "decoder_learning_rate", "label_smoothing")
DECODING = ("max_summary_length", "num_beams", "length_penalty", "block_trigrams")


class SummarizationSettings(FineTuningSettings):
    for_inference = (
        "text_column",
        "label_column",
        "num_sentences",
        "alternative_summaries",
        *DECODING,
    )

    train_file: Source = setting(None, "Articles with summaries: CSV, TSV, JSON, Parquet or Excel.")
    predict_file: Source = setting(None, "Articles to summarize: a table, or one on each line.")
    text_column: str | None = setting(None, "The articles' column. Found if it has a usual name.")
    label_column: str | None = setting(None, "The summaries' column. Found if it has a usual name.")
    alternative_summaries: bool = setting(
        False, "A list in the summaries' column holds several summaries, not the sentences of one."
    )
    do_eval: bool = setting(False, "Give ROUGE on eval_file, and write report.html.")
    do_predict: bool = setting(False, "Summarize predict_file, in predictions.jsonl.")
    max_seq_length: int = setting(
        512,
        "An article is read up to this many tokens.",
        least=3,
        stored=True,
        section="Summaries (a fine-tuned model knows its own)",
    )
    num_sentences: int = setting(3, "The most sentences in a summary.", stored=True)
    abstractive: bool = setting(
        False,
        "Write summaries with a decoder, in place of choosing sentences.",
        section="Abstractive summaries (a fine-tuned model knows its own)",
    )
    decoder_layers: int | None = setting(
        None, "The decoder's depth. Default: the encoder's, up to 6.", most=100, stored=True
    )
    decoder_start: str = setting(
        "encoder",
        "A new decoder starts from the encoder's weights where they fit, or at random.",
        choices=("encoder", "random"),
    )
    decoder_learning_rate: float | None = setting(
        None, "The decoder's peak rate. Default: 4 times learning_rate."
    )
    label_smoothing: float = setting(
        0.1, "The share of each target spread over all pieces.", most=1
    )
    max_summary_length: int = setting(128, "Tokens in a summary.", least=2, most=512, stored=True)
    num_beams: int = setting(4, "Summaries that the search keeps open.", most=64, stored=True)
    length_penalty: float = setting(
        1.0, "A higher one favours longer summaries.", most=5, stored=True
    )
    block_trigrams: bool = setting(True, "Never write three pieces in a row twice.", stored=True)
