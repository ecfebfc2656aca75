"""The settings of `run_pretraining.py`."""

from official_bert.corpus.settings import objective_setting
from official_bert.errors import require
from official_bert.settings import Source, TrainingSettings, setting

RECORD_FILES = (
    "Record files: paths and globs, separated by commas. Or texts: .txt files or a table."
)
_FROM_RECORDS = "Optional: it is read from the records."


class PretrainingSettings(TrainingSettings):
    for_inference = ("text_column", "objective", "max_eval_steps", "max_seq_length")

    objective: str = objective_setting("Optional if the model was pretrained with it here.")
    generator_size: float = setting(0.25, "electra's generator, as a share of the width.", most=1)
    input_file: Source = setting(None, RECORD_FILES)
    eval_file: Source = setting(None, "Held-out record files. Default: input_file.")
    text_column: str | None = setting(None, "In a table. Found if it has a usual name.")
    max_seq_length: int = setting(128, _FROM_RECORDS, stored=True)
    max_predictions_per_seq: int = setting(20, _FROM_RECORDS)
    do_eval: bool = setting(False, "Report losses and accuracies.")
    eval_batch_size: int = setting(8, "Records in an evaluation batch.")
    max_eval_steps: int = setting(100, "Batches to evaluate, from the first record on.")
    num_train_steps: int = setting(100000, "The step at which training ends.", section="Training")
    num_warmup_steps: int = setting(10000, "Steps of rising learning rate.", least=0)
    initializer: str = setting(
        "normal",
        "Of a model from scratch. normal is as in 2018; structured learns to use context sooner.",
        choices=("normal", "structured"),
    )
    masked_lm_prob: float | None = setting(
        None, "The share of unmasked records to mask in training. Evaluation keeps theirs.", most=1
    )
    softmax_samples: int = setting(
        0, "Train against a sample of this many pieces, which is faster; 0 for all.", least=0
    )

    @property
    def needs_dev(self) -> bool:
        """A run also checks its last loss unasked, if it is long enough for that to cost little."""
        evaluated = self.max_eval_steps * self.eval_batch_size
        is_long = self.num_train_steps * self.train_batch_size >= 10 * evaluated
        return super().needs_dev or bool(self.eval_file) or is_long

    def steps(self, examples: int) -> tuple[int, int]:
        return self.num_train_steps, self.num_warmup_steps

    def check(self) -> None:
        super().check()
        require(self.generator_size > 0, "--generator_size must be above 0.")
        require(self.masked_lm_prob != 0, "--masked_lm_prob must be above 0.")
        require(self.do_train or self.do_eval, "Nothing to do. Add --do_train or --do_eval.")
        require(self.input_file or (self.eval_file and not self.do_train), "Missing --input_file.")
