"""The settings of `run_summarizer.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class SummarizationSettings(FineTuningSettings):
    for_inference = ("text_column", "label_column", "num_sentences")

    train_file: Source = setting(None, "Articles with summaries: CSV, TSV, JSON, Parquet or Excel.")
    predict_file: Source = setting(None, "Articles to summarize: a table, or one on each line.")
    text_column: str | None = setting(None, "The articles' column. Found if it has a usual name.")
    label_column: str | None = setting(None, "The summaries' column. Found if it has a usual name.")
    do_eval: bool = setting(False, "Give ROUGE on eval_file, and write report.html.")
    do_predict: bool = setting(False, "Summarize predict_file, in predictions.jsonl.")
    max_seq_length: int = setting(
        512,
        "Sentences past this many tokens are never chosen.",
        least=3,
        stored=True,
        section="Summaries (a fine-tuned model knows its own)",
    )
    num_sentences: int = setting(3, "The most sentences in a summary.", stored=True)
