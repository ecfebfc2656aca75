"""Settings as frozen dataclasses. A field's name is both its flag's and its Python keyword's.

This file has the groups that tasks share. Names and defaults are the 2018 release's. Nothing here
imports TensorFlow, so `--help` and a wrong setting are answered at once.
"""

import codecs
import dataclasses
import difflib
import math
import numbers
import os
import textwrap
import typing
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, Union

from official_bert.errors import BertError, require

if TYPE_CHECKING:
    from official_bert.io.tables import Table

Source = Union[str, "Table", None]  # a path, or rows in memory
Field = dataclasses.Field[Any]

PREDICTION_BATCH = "Examples in a batch. Unless this flag is given, their length decides."
_FROM_MODEL = "Optional: it travels with the model."
_PATH_ENDINGS = ("_file", "_dir", "_checkpoint")
_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


def setting(default: Any, help: str, **options: Any) -> Any:
    """A field of a `Settings` class. The options are:

    section: the title under which `--help` lists this field and the class's later ones.
    least, most: bounds, or None. `least` is 1 for an int and 0 for a float unless it is given.
    choices, required, alias: the values it takes; whether it must be given; a second name.
    stored: a model records it, and the recorded value is then the default.
    """
    return dataclasses.field(default=default, metadata={"help": help, **options})


def kind_of(field: Field) -> Any:
    return (typing.get_args(field.type) or [field.type])[0]


def located(path: str) -> str:
    """`configs/NAME` is the package's file, unless the working folder has its own."""
    own = os.path.join(os.path.dirname(__file__), path)
    if path.startswith("configs/") and not os.path.exists(path) and os.path.isfile(own):
        return own
    return os.path.expanduser(path)  # a shell leaves the ~ of --name=~/path as it is


def _checked(field: Field, name: str, value: Any) -> Any:
    """`name` is the field's, or its alias."""
    kind, options = kind_of(field), field.metadata
    if field.type == Source and not isinstance(value, str):
        return value
    accepted, wanted = _KINDS[kind]
    fault = f"--{name} is {repr(value)[:60]}, but must be"
    is_switch = isinstance(value, bool)
    require(isinstance(value, accepted) and is_switch == (kind is bool), f"{fault} {wanted}.")
    value = kind(value)
    if kind in (int, float):
        least, most = options.get("least", int(kind is int)), options.get("most")
        require(kind is int or math.isfinite(value), f"--{name} must be finite.")
        require(least is None or value >= least, f"{fault} at least {least}.")
        require(most is None or value <= most, f"{fault} at most {most}.")
    if choices := options.get("choices"):
        require((value := value.lower()) in choices, f"{fault} one of {', '.join(choices)}.")
    return located(value) if kind is str and name.endswith(_PATH_ENDINGS) else value


def unknown_setting(name: str, names: Iterable[str], noun: str = "setting") -> BertError:
    names = list(names)
    close = [n for n in names if n.startswith(name)] + difflib.get_close_matches(name, names, n=1)
    remedy = f"Did you mean --{close[0]}?" if close else "See --help."
    if "gpu" in name or "cuda" in name:
        remedy = "Every GPU that TensorFlow can see is used, with no flag."
    return BertError(f"There is no {noun} --{name}. {remedy}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Each subclass is a frozen dataclass too. `of` makes one from what a caller gave."""

    given_names: frozenset[str] = frozenset()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def sections(cls) -> dict[str, dict[str, Field]]:
        """Each section's fields by name and alias, the class's own first."""
        unlisted = {field.name: field for field in dataclasses.fields(cls) if field.metadata}
        sections: dict[str, dict[str, Field]] = {}
        for group in cls.__mro__:
            title = "Task"
            for name in vars(group).get("__annotations__", {}):
                title = vars(group)["__dataclass_fields__"][name].metadata.get("section", title)
                if field := unlisted.pop(name, None):
                    names = name, field.metadata.get("alias", name)
                    unlisted.pop(names[1], None)
                    sections.setdefault(title, {}).update(dict.fromkeys(names, field))
        return sections

    @classmethod
    def fields(cls) -> dict[str, Field]:
        return {name: field for own in cls.sections().values() for name, field in own.items()}

    @classmethod
    def help(cls) -> str:
        lines = []
        for title, fields in cls.sections().items():
            lines += ["", f"{title}:"]
            for name, field in fields.items():
                default = "" if field.default is None else f"={field.default}"
                default = " (required)" if field.metadata.get("required") else default
                choices = "|".join(field.metadata.get("choices", ()))
                text = (choices and f"<{choices}>: ") + field.metadata["help"]
                text = text if name == field.name else f"The same as --{field.name}."
                lines += [f"  --{name}{default}", *(" " * 6 + t for t in textwrap.wrap(text, 94))]
        return "\n".join(lines)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Checks each value by itself. None stands for a setting that is not given."""
        fields = cls.fields()
        for name in values.keys() - fields.keys():
            raise unknown_setting(name, fields)
        given = {
            fields[n].name: _checked(fields[n], n, v) for n, v in values.items() if v is not None
        }
        return cls(**given, given_names=frozenset(given))

    def check(self) -> None:
        """Refuses settings that do not go together. Each group adds its own rules."""
        fields = self.fields().items()
        missing = [f"--{n}" for n, f in fields if f.metadata.get("required") and not self.given(n)]
        require(not missing, f"Missing {' and '.join(missing)}. See --help.")

    def given(self, name: str, otherwise: Any = None) -> Any:
        """The value if the caller chose it, else `otherwise`."""
        return getattr(self, name) if name in self.given_names else otherwise

    def stored(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n, f in self.fields().items() if f.metadata.get("stored")}


class EncodingSettings(Settings):
    encoding: str | None = setting(
        None,
        "Of the text files to read, such as cp1251. Unicode and Windows-1252 are found without it.",
        section="Input files",
    )
    delimiter: str | None = setting(
        None,
        "What separates a table's columns, such as ; or tab. Usual ones need no flag.",
    )

    def check(self) -> None:
        super().check()
        try:
            "a".encode(codecs.lookup(self.encoding or "utf-8").name)  # refuses hex, zlib and so on
        except (LookupError, ValueError):
            raise BertError(f"--encoding={self.encoding} is no text encoding.") from None


class ModelSettings(Settings):
    init_checkpoint: str | None = setting(
        None,
        "A 2018 checkpoint (prefix or folder), an output_dir, a TF Hub encoder (folder, .tar.gz or "
        "URL), a Model Garden checkpoint, a Hugging Face folder, or a hub name such as "
        "google-bert/bert-base-uncased.",
        section="Model",
    )
    bert_config_file: str | None = setting(None, f"The model's sizes, as JSON. {_FROM_MODEL}")
    vocab_file: str | None = setting(None, f"A vocab.txt or a tokenizer.json. {_FROM_MODEL}")
    do_lower_case: bool = setting(True, f"Lower-case text and strip accents. {_FROM_MODEL}")
    allow_casing_mismatch: bool = setting(
        False, "Obey --do_lower_case even if the model says otherwise."
    )
    model_language: str | None = setting(
        None, "For an XLM with language embeddings: the code of the texts' language, such as en."
    )


class StoredModelSettings(ModelSettings):
    """For a script that cannot start from random weights."""

    init_checkpoint: str = setting(
        None, **ModelSettings.fields()["init_checkpoint"].metadata, required=True
    )


class HardwareSettings(Settings):
    distribution_strategy: str = setting(
        "auto",
        "auto (every local GPU), one_device, mirrored, multi_worker_mirrored (reads TF_CONFIG) or "
        "tpu.",
        choices=("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
        section="Hardware",
    )
    dtype: str = setting("fp32", "The precision of activations.", choices=("fp32", "fp16", "bf16"))
    xla: bool = setting(False, "Compile with XLA, on a few fixed shapes. Always so on a TPU.")
    deterministic: bool = setting(
        False, "Make a GPU give the same bits in every run, at some cost in speed."
    )
    use_tpu: bool = setting(False, "The same as --distribution_strategy=tpu.")
    master: str | None = setting(None, "The TPU's address, if it has no name.")
    num_tpu_cores: int = setting(8, "Accepted and ignored: every core is used.")

    @property
    def strategy(self) -> str:
        return "tpu" if self.use_tpu else self.distribution_strategy

    def check(self) -> None:
        super().check()
        require(
            not self.use_tpu or self.distribution_strategy in ("auto", "tpu"),
            "--use_tpu contradicts --distribution_strategy. Drop one of them.",
        )


class TaskSettings(EncodingSettings):
    """What the settings of every task say about it."""

    # Those that `official_bert.evaluate` and `predict` take, beside encoding and batch sizes.
    for_inference: ClassVar[tuple[str, ...]] = ("text_column", "label_column")
    # Written in output_dir beside eval_results.txt and report.html. Training removes old ones.
    result_files: ClassVar[tuple[str, ...]] = ("predictions.jsonl",)

    def batch_size(self, use: str) -> int | None:
        """For the use "eval" or "predict". None lets the examples' lengths decide."""
        field = self.fields().get(f"{use}_batch_size")
        return self.given(field.name) if field else None


class OptimizerSettings(Settings):
    optimizer: str = setting(
        "adamw",
        "adamw as in 2018, lamb for large batches, or muon for pretraining in fewer steps.",
        choices=("adamw", "lamb", "muon"),
        section="Optimizer",
    )
    lr_schedule: str = setting(
        "linear",
        "After the warm-up, linear falls to 0 at once, and wsd stays at the peak before it falls.",
        choices=("linear", "wsd"),
    )
    decay_proportion: float = setting(0.2, "The share of steps in which wsd falls.", most=1)
    adam_beta1: float = setting(0.9, "The decay of the gradient's running mean.", most=0.99999)
    adam_beta2: float = setting(0.999, "The decay of its running mean square.", most=0.99999)
    adam_epsilon: float = setting(1e-6, "Added to the root of that mean square.", least=1e-30)
    weight_decay: float = setting(0.01, "Of all weights but biases and LayerNorm.")
    max_grad_norm: float = setting(1.0, "Clip gradients to this global norm; 0 for no clipping.")

    def check(self) -> None:
        super().check()
        require(
            self.lr_schedule == "wsd" or self.given("decay_proportion") is None,
            "--decay_proportion needs --lr_schedule=wsd.",
        )

    def optimizer_identity(self) -> dict[str, Any]:
        """What a resumed run may not change. Resume states store this key.

        Values that are not defaults join the name, so a release that lacks them refuses the state.
        """
        changed = [
            f"{name}={getattr(self, name)}"
            for name, field in OptimizerSettings.fields().items()
            if name != "optimizer" and getattr(self, name) != field.default
        ]
        return {"optimizer": self.optimizer + (f" ({', '.join(changed)})" if changed else "")}


class TrainingSettings(OptimizerSettings, ModelSettings, HardwareSettings, TaskSettings):
    output_dir: str = setting(
        None,
        "For the model and the results. A model already there is used.",
        required=True,
        section="Training",
    )
    do_train: bool = setting(False, "Train, or continue the run in output_dir.")
    overwrite_output_dir: bool = setting(False, "Discard the run in output_dir and start afresh.")
    train_batch_size: int = setting(32, "Examples in one update, over all devices.")
    learning_rate: float = setting(5e-5, "The peak of the learning-rate schedule.")
    seed: int = setting(
        12345, "Decides new weights, the order of examples and dropout.", least=0, most=2**31 - 1
    )
    save_checkpoints_steps: int = setting(1000, "Steps between checkpoints.")
    eval_steps: int = setting(0, "Steps between evaluations during training; 0 for none.", least=0)
    grow_embeddings: bool = setting(False, "Add rows for a vocabulary longer than vocab_size.")
    gradient_accumulation_steps: int = setting(
        1, "Split each batch into this many parts, to save memory."
    )
    recompute_activations: bool = setting(False, "Save memory for about a third more time.")
    lora_rank: int = setting(
        0, "Train only the head and updates of this rank to the encoder (LoRA); 0 for all.", least=0
    )
    tpu_name: str | None = setting(
        None, "The TPU's name or grpc:// address. Default: the local one.", section="Hardware"
    )
    tpu_zone: str | None = setting(None, "The TPU's zone.")
    gcp_project: str | None = setting(None, "The TPU's project.")
    iterations_per_loop: int = setting(
        1000, "Steps in one call to the devices. Off a TPU it is 1 unless this flag is given."
    )

    @property
    def train_source(self) -> Source:
        return self.given("train_file") or self.given("input_file")

    @property
    def dev_source(self) -> Source:
        return self.given("eval_file")

    @property
    def keeps_best(self) -> bool:
        return any(map(self.given, ("keep_best", "best_metric", "early_stopping_patience")))

    @property
    def evaluates_while_training(self) -> bool:
        return self.do_train and bool(self.eval_steps or self.keeps_best)

    @property
    def calibrates(self) -> bool:
        return False

    @property
    def needs_dev(self) -> bool:
        return bool(self.given("do_eval")) or self.evaluates_while_training

    def steps(self, examples: int) -> tuple[int, int]:
        """How many steps a run over this many examples has, and how many of them warm up."""
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        require(
            self.gradient_accumulation_steps <= self.train_batch_size,
            "--gradient_accumulation_steps splits --train_batch_size, and cannot exceed it.",
        )
        require(
            self.do_train or not self.overwrite_output_dir,
            "--overwrite_output_dir discards a run, so it needs --do_train.",
        )
        require(
            not (self.lora_rank and self.grow_embeddings),
            "--lora_rank freezes the embeddings, so --grow_embeddings would add rows that never "
            "learn. Drop one of them.",
        )


class FineTuningSettings(TrainingSettings):
    """A task declares the first five again, with help that names its formats and outputs."""

    train_file: Source = setting(None, "Examples to train on.")
    eval_file: Source = setting(None, "The dev set, in those formats. Default: rows held out.")
    predict_file: Source = setting(None, "Examples to predict on.")
    do_eval: bool = setting(False, "Score eval_file, and write report.html.")
    do_predict: bool = setting(False, "Predict on predict_file.")
    held_out_fraction: float = setting(
        0.1, "The share held out if there is no eval_file.", most=0.5
    )
    predict_dir: str | None = setting(
        None, "Write predictions here, so that output_dir may be read-only or shared."
    )
    eval_batch_size: int = setting(8, PREDICTION_BATCH)
    predict_batch_size: int = setting(8, PREDICTION_BATCH)
    num_train_epochs: float = setting(3.0, "Passes over the training set.", section="Training")
    warmup_proportion: float = setting(0.1, "The share of steps that warm up.", most=1)
    keep_best: bool = setting(
        False,
        "End with the weights that scored best on the dev set. Without --eval_steps, it is scored "
        "after each epoch, and at least three times.",
    )
    best_metric: str | None = setting(None, "The key of eval_results.txt that --keep_best goes by.")
    early_stopping_patience: int = setting(
        0,
        "Stop after this many evaluations with no new best, and keep the best; 0 for never.",
        least=0,
    )
    num_folds: int = setting(
        0, "Also cross-validate on the training set, in this many folds.", least=0, most=100
    )
    num_seeds: int = setting(
        1, "Train with this many seeds, from --seed up, and give each score's spread.", most=100
    )
    export_dir: str | None = setting(
        None, "Export the model for TF Serving, as a new version here, if its task allows."
    )
    fold: int | None = None  # no flag: in one run of a cross-validation, the fold that is scored

    @property
    def holds_out(self) -> bool:
        return self.needs_dev and not self.dev_source

    @property
    def keeps_2018_defaults(self) -> bool:
        """Otherwise the rate and the epochs may be chosen to fit the data."""
        return False

    def steps(self, examples: int) -> tuple[int, int]:
        by_epochs = int(examples / self.train_batch_size * self.num_train_epochs)
        require(
            steps := self.given("num_train_steps", by_epochs),
            f"{examples} examples make no step of {self.train_batch_size} in "
            f"{self.num_train_epochs:g} epochs. Lower --train_batch_size or add epochs.",
        )
        return steps, self.given("num_warmup_steps", int(steps * self.warmup_proportion))

    def check(self) -> None:
        super().check()
        require(self.num_folds != 1, "--num_folds must be at least 2.")
        repeats = self.num_folds or self.num_seeds > 1
        require(self.do_train or not repeats, "--num_folds and --num_seeds need --do_train.")
        require(self.held_out_fraction > 0, "--held_out_fraction must be more than 0.")
        require(self.do_predict or not self.predict_dir, "--predict_dir needs --do_predict.")
        self.check_actions()
        self.check_files()

    def check_actions(self) -> None:
        require(
            self.do_train or self.do_eval or self.do_predict or self.export_dir,
            "Nothing to do. Add --do_train, --do_eval, --do_predict or --export_dir.",
        )

    def check_files(self) -> None:
        require(self.train_file or not self.do_train, "--do_train needs --train_file.")
        require(self.predict_file or not self.do_predict, "--do_predict needs --predict_file.")
