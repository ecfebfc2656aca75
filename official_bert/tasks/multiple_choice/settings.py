"""The settings of `run_swag.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class MultipleChoiceSettings(FineTuningSettings):
    for_inference = ("text_column", "choice_columns", "label_column")

    train_file: Source = setting(None, "A question a row: CSV, TSV, JSON, Parquet or Excel.")
    predict_file: Source = setting(None, "Questions to answer. They need no labels.")
    text_column: str | None = setting(
        None, "The question's column, or a passage's and then its own: a,b. Usual names are found."
    )
    choice_columns: str | None = setting(None, "A column of lists, or several separated by commas.")
    label_column: str | None = setting(None, "The right choice: its number from 0, letter or text.")
    max_seq_length: int = setting(
        128, "Tokens in a question with one choice. A model knows its own.", least=5, stored=True
    )
    do_predict: bool = setting(False, "Answer predict_file, in predictions.jsonl.")
