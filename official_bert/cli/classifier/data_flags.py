"""The flags for a classifier's data, and which go together. Checked before TensorFlow is loaded."""

from official_bert.cli.flags import Flags, FlagSet
from official_bert.tasks.classification import glue_tasks

FILE_FLAGS = ("train_file", "eval_file", "predict_file")
_COLUMN_FLAGS = ("text_column", "text_b_column", "label_column")


def define_table_flags(flags: FlagSet) -> None:
    flags.string("text_column", None, "A name, or a number from 1. Optional if it is obvious.")
    flags.string("text_b_column", None, "The second text of a pair.")
    flags.string("label_column", None, "One column, or several of 0 and 1, parted by commas.")
    flags.number("held_out_fraction", 0.1, "The share held out if there is no eval_file.", most=0.5)
    flags.require(
        lambda f: f.text_column or not f.text_b_column, "--text_b_column needs --text_column."
    )
    flags.require(lambda f: f.held_out_fraction > 0, "--held_out_fraction must be more than 0.")


def define_task_name(flags: FlagSet, text: str) -> None:
    flags.string("task_name", None, f"One of {', '.join(glue_tasks.TASK_NAMES)}. {text}")
    flags.check(lambda f: f.task_name and glue_tasks.find_task(f.task_name))


def define_glue_flags(flags: FlagSet) -> None:
    define_task_name(flags, "A model knows its own.")
    flags.string("data_dir", None, "The folder with the task's .tsv files.")
    flags.string("xnli_language", "zh", "The language of XNLI. A model knows its own.")
    flags.string("xnli_train_language", None, "Another language to train on, for transfer.")


def names_glue(flags: Flags) -> bool:
    return bool(flags.task_name or flags.data_dir)


def refuse_beside_glue(flags: FlagSet, *names: str) -> None:
    flags.require(
        lambda f: not names_glue(f) or not any(f[name].value for name in names),
        "--task_name and --data_dir are for GLUE and XNLI. Drop them to use your own files.",
    )


def _reads_data(flags: Flags) -> bool:
    return flags.do_train or flags.do_eval or flags.do_predict


def add_rules(flags: FlagSet) -> None:
    flags.require(
        lambda f: _reads_data(f) or f.export_dir,
        "Nothing to do. Add --do_train, --do_eval, --do_predict or --export_dir.",
    )
    refuse_beside_glue(flags, *FILE_FLAGS, *_COLUMN_FLAGS)
    flags.require(
        lambda f: f.data_dir or not f.task_name or not _reads_data(f),
        "Missing --data_dir, the folder with the task's .tsv files.",
    )
    flags.require(
        lambda f: not names_glue(f) or f.problem_type == "auto",
        "A GLUE task has its own type. Drop --problem_type.",
    )
    flags.require(
        lambda f: names_glue(f) or f.train_file or not f.do_train,
        "--do_train needs --train_file, or --task_name and --data_dir.",
    )
    flags.require(
        lambda f: names_glue(f) or f.predict_file or not f.do_predict,
        "--do_predict needs --predict_file, or --task_name and --data_dir.",
    )
