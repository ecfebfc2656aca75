"""The settings of `run_squad.py`."""

from official_bert.errors import require
from official_bert.settings import PREDICTION_BATCH, FineTuningSettings, Source, setting


class QuestionAnsweringSettings(FineTuningSettings):
    for_inference = (
        *("doc_stride", "max_query_length", "max_answer_length", "n_best_size"),
        *("version_2_with_negative", "null_score_diff_threshold"),
    )
    result_files = (
        *("predictions.json", "nbest_predictions.json", "null_odds.json"),
        "predictions.jsonl",
    )

    train_file: Source = setting(None, "Questions to train on, as SQuAD JSON or as a table.")
    eval_file: Source = setting(
        None, "Questions to score. Default: predict_file, or some held out."
    )
    predict_file: Source = setting(None, "Questions to answer. If it has answers, they are scored.")
    do_predict: bool = setting(False, "Answer the questions of predict_file.")
    predict_batch_size: int = setting(8, PREDICTION_BATCH, alias="eval_batch_size")
    n_best_size: int = setting(20, "Candidates for each question in nbest_predictions.json.")
    verbose_logging: bool = setting(False, "Show each question with its answer.")
    ensemble_checkpoints: str | None = setting(
        None,
        "More fine-tuned models, separated by commas. Their logits are averaged with this model's.",
    )
    max_seq_length: int = setting(
        384,
        "Tokens in a window: the question and part of the context.",
        stored=True,
        section="Windows and answers (a fine-tuned model knows its own)",
    )
    doc_stride: int = setting(
        128, "Context pieces from the start of a window to the next.", stored=True
    )
    max_query_length: int = setting(64, "Longer questions are truncated.", stored=True)
    max_answer_length: int = setting(30, "The most pieces in an answer.", stored=True)
    version_2_with_negative: bool = setting(
        False, "Some questions have no answer (SQuAD 2.0).", stored=True
    )
    null_score_diff_threshold: float = setting(
        0.0,
        "Give no answer if its score beats the best span's by more than this.",
        least=None,
        stored=True,
    )

    @property
    def dev_source(self) -> Source:
        """The 2018 script had only `--predict_file`."""
        return self.eval_file or self.predict_file

    @property
    def keeps_2018_defaults(self) -> bool:
        """The 2018 script required these two flags, which a model of today does not need."""
        return bool(self.bert_config_file and self.vocab_file)

    def check(self) -> None:
        super().check()
        require(
            not self.ensemble_checkpoints or not (self.do_train or self.export_dir),
            "--ensemble_checkpoints only predicts. Drop --do_train and --export_dir.",
        )
