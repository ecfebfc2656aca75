"""The settings of `run_distillation.py`, and the published recipes that give their defaults."""

import dataclasses

from official_bert.errors import log, require
from official_bert.settings import Source, setting
from official_bert.tasks.classification.settings import LabelledTextSettings
from official_bert.tasks.pretraining.settings import RECORD_FILES

_BY_RECIPE = "Default: the recipe's."
_TASK_SETTINGS = (
    *("train_file", "unlabeled_file", "predict_file", "task_name", "data_dir", "do_predict"),
    *("text_b_column", "label_column", "doc_stride", "teacher_labels", "augment_factor"),
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What each loss is multiplied by. A loss of weight 0 is not computed."""

    soft_target_weight: float = 0.0  # the teacher's predictions
    label_weight: float = 0.0  # the true labels; on records, the masked tokens
    cosine_weight: float = 0.0  # the direction of the last hidden states
    embedding_weight: float = 0.0
    hidden_state_weight: float = 0.0
    attention_weight: float = 0.0
    temperature: float = 1.0

    @property
    def head_losses(self) -> dict[str, float]:
        return self._used("soft_target", "label")

    @property
    def layer_losses(self) -> dict[str, float]:
        return self._used("cosine", "embedding", "hidden_state", "attention")

    @property
    def losses(self) -> dict[str, float]:
        return self.head_losses | self.layer_losses

    def _used(self, *names: str) -> dict[str, float]:
        weights = {f"{name}_loss": getattr(self, f"{name}_weight") for name in names}
        return {name: weight for name, weight in weights.items() if weight}


_DISTILBERT = Recipe(soft_target_weight=5, label_weight=2, cosine_weight=1, temperature=2)
_SOFT_TARGETS = Recipe(soft_target_weight=1, label_weight=1, temperature=2)
_TINYBERT = Recipe(embedding_weight=1, hidden_state_weight=1, attention_weight=1)

# The first of each is the default.
ON_RECORDS = {"distilbert": _DISTILBERT, "tinybert": _TINYBERT, "soft_targets": _SOFT_TARGETS}
ON_A_TASK = {
    "soft_targets": _SOFT_TARGETS,
    "tinybert": dataclasses.replace(_TINYBERT, soft_target_weight=1),
    "distilbert": _DISTILBERT,
}


class DistillationSettings(LabelledTextSettings):
    teacher_checkpoint: str = setting(
        None, "Anything that --init_checkpoint can name.", required=True, section="Teacher"
    )
    teacher_config_file: str | None = setting(None, "For a teacher that has no config beside it.")
    teacher_labels: str | None = setting(
        None, "The data's name for each of its outputs, with commas."
    )
    teacher_cache_dir: str | None = setting(
        None,
        "Keeps its predictions on a task. Runs can share one. Default: output_dir/teacher_cache.",
    )
    recipe: str | None = setting(
        None,
        "soft_targets (the default on a task), distilbert (the default on records) or tinybert.",
        choices=("soft_targets", "distilbert", "tinybert"),
        section="Recipe",
    )
    temperature: float | None = setting(None, f"Softens both models' predictions. {_BY_RECIPE}")
    soft_target_weight: float | None = setting(None, f"Of the teacher's predictions. {_BY_RECIPE}")
    label_weight: float | None = setting(None, f"Of the true labels or masked tokens. {_BY_RECIPE}")
    cosine_weight: float | None = setting(
        None, f"Of the last hidden states' direction. {_BY_RECIPE}"
    )
    embedding_weight: float | None = setting(None, f"Of the teacher's embeddings. {_BY_RECIPE}")
    hidden_state_weight: float | None = setting(
        None, f"Of each layer's hidden states. {_BY_RECIPE}"
    )
    attention_weight: float | None = setting(
        None, f"Of each layer's attention logits. {_BY_RECIPE}"
    )
    input_file: Source = setting(None, RECORD_FILES, section="Records")
    max_eval_steps: int = setting(100, "Batches of records to evaluate, from the first on.")
    train_file: Source = setting(
        None,
        "A table of texts with labels, to train on.",
        section="A task's texts, as for run_classifier.py",
    )
    unlabeled_file: Source = setting(
        None,
        "Texts for the teacher to label: tables, or a text on each line. Paths and globs, "
        "separated by commas.",
    )
    augment_factor: int = setting(
        0,
        "Also train on this many copies of each text, with some words replaced. TinyBERT used 20.",
        least=0,
        most=100,
    )
    augment_checkpoint: str | None = setting(
        None, "The masked LM that replaces words. Default: the teacher, or else init_checkpoint."
    )
    predict_file: Source = setting(None, "Texts for the student to label, in predictions.csv.")
    max_seq_length: int = setting(
        128, "Optional: the teacher or the records know theirs.", least=3, stored=True
    )
    doc_stride: int = setting(
        0, "Pieces between windows; 0 to truncate long texts.", least=0, stored=True
    )
    eval_file: Source = setting(
        None, "A table with labels, or held-out record files.", section="Scoring"
    )
    do_eval: bool = setting(False, "Score the student and the teacher.")
    do_predict: bool = setting(False, "Label the test set with the student.")
    num_train_steps: int | None = setting(
        None, "Steps to train, in place of --num_train_epochs.", section="Training"
    )
    num_warmup_steps: int | None = setting(None, "In place of --warmup_proportion.", least=0)

    @property
    def names_a_task(self) -> bool:
        names_a_column = self.text_column and not self.input_file
        return bool(names_a_column) or any(map(self.given, _TASK_SETTINGS))

    def recipe_from(self, recipes: dict[str, Recipe]) -> Recipe:
        name = self.recipe or next(iter(recipes))
        weights = {key: self.given(key, usual) for key, usual in vars(recipes[name]).items()}
        has_labels = self.train_source or self.data_dir or not self.do_train
        recipe = Recipe(**weights | ({} if has_labels else {"label_weight": 0.0}))
        losses = recipe.losses
        require(losses, "Every loss has the weight 0, or has no labels. Raise one of the weights.")
        require(
            recipe.head_losses or not self.do_predict,
            "With layer losses alone, the student has no head. Drop --do_predict.",
        )
        listed = " + ".join(f"{weight:g} * {loss}" for loss, weight in losses.items())
        log.info(f"Recipe {name}: {listed}, at temperature {recipe.temperature:g}.")
        return recipe

    def check_actions(self) -> None:
        require(
            self.do_train or self.do_eval,
            "Nothing to do. Add --do_train or --do_eval. A finished student is an ordinary model, "
            "for run_classifier.py and export_model.py.",
        )
        require(self.temperature != 0, "--temperature must be more than 0.")
        require(
            self.augment_factor or not self.augment_checkpoint,
            "--augment_checkpoint needs --augment_factor.",
        )
        rivals = {"num_train_steps": "num_train_epochs", "num_warmup_steps": "warmup_proportion"}
        for one, other in rivals.items():
            has_both = one in self.given_names and other in self.given_names
            require(not has_both, f"Give --{one} or --{other}, but not both.")

    def check_files(self) -> None:
        """Unlike a classifier, a student may read unlabelled texts beside a GLUE task."""
        super().check_files()
        require(
            not (self.input_file and self.names_a_task),
            "--input_file names pretraining records, so it does not go with a task's flags. "
            "Give a task's texts without labels as --unlabeled_file.",
        )
        require(
            self.train_source or self.unlabeled_file or self.names_glue or not self.do_train,
            "--do_train needs texts: --train_file, --unlabeled_file or --data_dir for a task, or "
            "--input_file for records.",
        )
        require(self.data_dir or not self.task_name, "--task_name needs --data_dir.")
        require(
            self.data_dir or self.predict_file or not self.do_predict,
            "--do_predict needs --predict_file or --data_dir.",
        )
