"""The settings of `run_classifier.py`, and those that distillation shares with it."""

from official_bert.errors import BertError, require
from official_bert.settings import FineTuningSettings, Source, setting
from official_bert.tasks.classification.glue_tasks import SUBMISSION_FILES, TASK_NAMES, find_task

GLUE_CONFLICT = "--task_name and --data_dir are for GLUE and XNLI. Drop them to use your own files."


class LabelledTextSettings(FineTuningSettings):
    result_files = (
        *("predictions.csv", "test_results.tsv", "test_results_mismatched.tsv"),
        *("test_results_diagnostic.tsv", *SUBMISSION_FILES),
    )

    text_column: str | None = setting(
        None, "A name, or a number from 1. Optional if it is obvious.", section="Columns"
    )
    text_b_column: str | None = setting(None, "The second text of a pair.")
    label_column: str | None = setting(
        None, "One column, or several of 0 and 1, separated by commas."
    )
    skip_labels: str | None = setting(
        None, "Leave out the rows with these labels, such as -1. Separate them by commas."
    )
    task_name: str | None = setting(
        None, f"One of {', '.join(TASK_NAMES)}. A model knows its own.", section="GLUE and XNLI"
    )
    data_dir: str | None = setting(None, "The folder with the task's .tsv files.")
    xnli_language: str = setting("zh", "The language of XNLI. A model knows its own.", stored=True)
    xnli_train_language: str | None = setting(None, "Another language to train on, for transfer.")

    @property
    def names_glue(self) -> bool:
        return bool(self.task_name or self.data_dir)

    @property
    def holds_out(self) -> bool:
        return super().holds_out and not self.names_glue

    @property
    def keeps_2018_defaults(self) -> bool:
        """Distillation has a rule of its own."""
        return self.names_glue or not isinstance(self, ClassificationSettings)

    def check_files(self) -> None:
        require(self.text_column or not self.text_b_column, "--text_b_column needs --text_column.")
        if self.task_name:
            find_task(self.task_name)
        has_files = self.train_file or self.eval_file or self.predict_file
        require(not (self.names_glue and has_files), GLUE_CONFLICT)


class ClassificationSettings(LabelledTextSettings):
    for_inference = (
        *("text_column", "text_b_column", "label_column", "skip_labels", "doc_stride"),
        *("abstain_below", "task_name", "data_dir", "xnli_language"),
    )

    train_file: Source = setting(
        None,
        "Texts with labels, to train on.",
        section="Your own data (CSV, TSV, JSON, Parquet, Excel, fastText or a folder a label)",
    )
    eval_file: Source = setting(None, "Texts with labels, to score. Default: rows held out.")
    predict_file: Source = setting(None, "Texts to label. They come back in predictions.csv.")
    problem_type: str = setting(
        "auto",
        "What a label is. With auto, the labels decide.",
        choices=("auto", "single_label", "multi_label", "regression"),
    )
    do_eval: bool = setting(False, "Score the dev set.", section="Task")
    do_predict: bool = setting(False, "Label the test set.")
    max_seq_length: int = setting(
        128, "Longer texts are truncated. A model knows its own.", least=3, stored=True
    )
    doc_stride: int = setting(
        0,
        "Read long texts whole, in windows this many pieces apart; 0 to truncate them. "
        "A model knows its own.",
        least=0,
        stored=True,
    )
    class_weights: str | None = setting(
        None, "balanced, or weights for the loss such as spam=5,ham=1."
    )
    classifier_pooling: str | None = setting(
        None,
        "What the head reads: the [CLS] token, or the mean of all. A model knows its own.",
        choices=("cls", "mean"),
    )
    head_init: str = setting(
        "random",
        "How a new head starts: at random, or as a linear probe on the frozen encoder.",
        choices=("random", "probe"),
    )
    keep_labels: bool = setting(False, "Keep the initial model's labels that train_file lacks.")
    calibrate: bool = setting(
        True, "Fit the probabilities to the dev set, if training has one. Never done for GLUE."
    )
    abstain_below: float | None = setting(
        None, "Give no label below this confidence. A model knows its own.", most=1, stored=True
    )
    do_audit: bool = setting(
        False,
        "Write label_audit.csv: the rows of train_file, likeliest wrong label first.",
        section="Labelling",
    )
    num_to_label: int = setting(
        0,
        "Write to_label.csv: this many rows of unlabeled_file, the most worth labelling.",
        least=0,
    )
    unlabeled_file: Source = setting(
        None,
        "Texts without labels, for --num_to_label. With --do_train, the model learns from its own "
        "predictions on them (self-training).",
    )

    @property
    def calibrates(self) -> bool:
        return self.calibrate and not self.names_glue

    def check_actions(self) -> None:
        require(
            self.do_train or not self.classifier_pooling, "--classifier_pooling needs --do_train."
        )
        require(self.train_file or not self.do_audit, "--do_audit needs --train_file.")
        require(
            self.unlabeled_file or not self.num_to_label, "--num_to_label needs --unlabeled_file."
        )
        require(
            not (self.num_to_label and self.do_train),
            "--do_train would self-train on --unlabeled_file. Train first, then give "
            "--num_to_label without it.",
        )
        require(
            self.do_train or self.num_to_label or not self.unlabeled_file,
            "--unlabeled_file needs --do_train or --num_to_label.",
        )
        if not (self.do_audit or self.num_to_label):
            super().check_actions()

    def check_files(self) -> None:
        super().check_files()
        if self.names_glue:
            require(not (self.text_column or self.label_column), GLUE_CONFLICT)
            require(
                self.data_dir or not (self.do_train or self.do_eval or self.do_predict),
                "Missing --data_dir, the folder with the task's .tsv files.",
            )
            for name in filter(self.given, ("keep_labels", "skip_labels", "abstain_below")):
                raise BertError(f"--{name} is for your own files, not for GLUE. Drop it.")
            is_auto = self.problem_type == "auto"
            require(is_auto, "A GLUE task has its own type. Drop --problem_type.")
            return
        or_glue = "or --task_name and --data_dir."
        require(self.train_file or not self.do_train, f"--do_train needs --train_file, {or_glue}")
        can_predict = self.predict_file or not self.do_predict
        require(can_predict, f"--do_predict needs --predict_file, {or_glue}")
