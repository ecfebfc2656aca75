"""The Python API. It takes the scripts' settings as keywords, and data from memory as well.

TensorFlow is imported by the first call, unless that is for an ONNX export.
"""

import contextlib
import functools
import os
import re
import signal
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from official_bert import tasks
from official_bert.errors import BertError, Interrupted, explain, require
from official_bert.process import import_tensorflow_quietly
from official_bert.settings import Settings, Source, TrainingSettings, kind_of, located

if TYPE_CHECKING:
    from official_bert.tasks.base import Task
    from official_bert.tasks.model import Model

Path = str | os.PathLike[str]
SomeSettings = TypeVar("SomeSettings", bound=Settings)

TRAINED_TASKS = [
    name for name in tasks.FOLDERS if issubclass(tasks.settings_type(name), TrainingSettings)
]

_FLAG = re.compile(r"(?<![\w-])(?<!\.py )--([a-z]\w*)(?:=(\S*[^\s,;.:]))?")
_PHRASES = {
    "See --help.": "See help(official_bert.train).",
    "Add --do_train": "Call official_bert.train",
    "add --do_train": "call official_bert.train",
    "un the same command": "un the same call",
    "Drop the flag,": "Drop it,",
    "Flags such as": "Settings such as",
    "a task's flags": "a task's settings",
}
_PROBLEM_TYPES = ("multi_label", "regression")


@functools.cache
def _kinds() -> dict[str, type]:
    from official_bert.export.settings import FormatSettings

    every: list[type[Settings]] = [FormatSettings, *map(tasks.settings_type, tasks.FOLDERS)]
    return {name: kind_of(field) for one in every for name, field in one.fields().items()}


def _in_python(message: str, names: Mapping[str, str]) -> str:
    """Messages name settings as flags. `names` has the caller's word for any that differs."""

    def keyword(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in _kinds() and name not in names:
            return found[0]
        if value is None:
            return names.get(name, name) + ("=True" if _kinds().get(name) is bool else "")
        return f"{names.get(name, name)}={repr(value) if _kinds().get(name) is str else value}"

    for command_line, python in _PHRASES.items():
        message = message.replace(command_line, python)
    return _FLAG.sub(keyword, message)


@contextlib.contextmanager
def python_call(
    names: dict[str, str], shows_news: bool = False, overwrites: bool = False, loads: bool = False
) -> Iterator[None]:
    """Shows the call's messages, and turns its faults into a `BertError` in the caller's words.

    A call that `loads` its model leaves it to `load` to import TensorFlow, if the model needs it.
    """
    from official_bert.progress import console

    reword = functools.partial(_in_python, names=names)
    try:
        with console(reword, shows_news):
            if not loads:
                import_tensorflow_quietly()
            yield
    except Exception as error:
        if (message := explain(error, overwrites)) is None:
            raise
        if not isinstance(error, Interrupted):
            raise BertError(reword(message)) from (None if isinstance(error, BertError) else error)
        # The run held this signal back until it had saved. The program's own handler is owed it.
        handler = signal.getsignal(error.signal_number)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(error.signal_number, None)
        raise KeyboardInterrupt(reword(message)) from None


def _is_path(item: Any) -> bool:
    """A list of strings is texts, unless they all name files."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item))


def settings_from(
    kind: type[SomeSettings], values: Mapping[str, Any], names: dict[str, str]
) -> SomeSettings:
    """Takes paths, lists and dicts where a flag takes text, and rows where it takes a file."""
    from official_bert.io.frames import to_table

    def converted(name: str, value: Any) -> Any:
        names.setdefault(name, name)
        field = kind.fields().get(name)
        if value is None or field is None or isinstance(value, str):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        is_list = isinstance(value, list | tuple)
        if field.type == Source and not (is_list and value and all(map(_is_path, value))):
            return to_table(value, names[name])
        if kind_of(field) is not str:
            return value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, Mapping):
            return ",".join(f"{key}={weight}" for key, weight in value.items())
        if is_list or (name.endswith("_column") and type(value) is int):
            return ",".join(map(str, value if is_list else [value]))
        return value

    return kind.of({name: converted(name, value) for name, value in values.items()})


def _ready(source: Any, max_seq_length: int | None = None) -> "Model":
    from official_bert.tasks.model import stored_task

    stored = stored_task(source, max_seq_length)
    return stored.task.model_type(stored)


def load(
    name_or_folder: Path,
    *,
    max_seq_length: int | None = None,
    vocab_file: Path | None = None,
    bert_config_file: Path | None = None,
) -> "Model":
    """A model that answers for its task when called on a string or a list of strings.

    Takes whatever `--init_checkpoint` takes, or the folder of an ONNX export. The two files are
    needed only for a 2018 `output_dir`, which has neither.
    """
    from official_bert.checkpoints.formats import onnx_folder
    from official_bert.checkpoints.source import Overrides, open_model, open_onnx

    config, vocabulary = (
        located(os.fspath(p)) if p else None for p in (bert_config_file, vocab_file)
    )
    overrides = Overrides(config, vocabulary)
    try:
        name = os.path.expanduser(name_or_folder)
        if folder := onnx_folder.find_export(name):
            require(not (config or vocabulary), f"{folder} has its own config and vocabulary.")
            return _ready(open_onnx(folder).resolved(overrides), max_seq_length)
        import_tensorflow_quietly()
        return _ready(open_model(name).resolved(overrides), max_seq_length)
    except BertError as error:
        raise BertError(_in_python(str(error), {})) from error.__cause__


def train(task: str, data: Any = None, *, eval_data: Any = None, **settings: Any) -> "Model":
    """Trains a model in `output_dir`, or resumes the run there, and returns it as `load` would.

    `data` and `eval_data` are each a path, a DataFrame, a list of dicts, an Arrow table or a
    Hugging Face Dataset. With `eval_data`, the model is scored as well. The other keywords are the
    flags of the task's script, and the same data and seed give that script's model.
    """
    names: dict[str, str] = {}
    with python_call(names, shows_news=True, overwrites=bool(settings.get("overwrite_output_dir"))):
        from official_bert.commands import run_task

        require(
            task in TRAINED_TASKS,
            f"There is no task {repr(task)[:40]} to train. Use one of {', '.join(TRAINED_TASKS)}.",
        )
        kind: Any = tasks.settings_type(task)
        require(settings.get("do_train", True), "train always trains. Drop do_train.")
        has_dev = eval_data is not None or settings.get("eval_file") is not None
        values: dict[str, Any] = {"do_train": True, "do_eval": has_dev}
        if settings.get("predict_file") is not None and "do_predict" in kind.fields():
            values["do_predict"] = True
        if task in _PROBLEM_TYPES and not settings.get("data_dir"):
            values["problem_type"] = task
        if task == "abstractive_summarization":
            values["abstractive"] = True
        values |= settings
        names[tasks.task_type(task).data_setting(kind, values)] = "data"
        names["eval_file"] = "eval_data"
        for name, value in zip(list(names), (data, eval_data), strict=True):
            if values.get(name) is None:
                values[name] = value
            else:  # the caller has used the setting's own name
                require(value is None, f"Give {names.pop(name)} or {name}, but not both.")
        checked = settings_from(kind, values, names)
        checked.check()
        run = run_task(checked)
        run.hardware.wait_for_workers()
        with python_call(names):
            return _ready(run.model)


def _inference_task(
    model: "Model", name: str, own: dict[str, Any], settings: dict[str, Any], names: dict[str, str]
) -> "Task":
    """`own` are the call's settings, and `settings` its caller's."""
    kind = tasks.settings_type(name)
    usual = (*kind.for_inference, "encoding", "delimiter", "eval_batch_size", "predict_batch_size")
    allowed = [key for key in usual if key in kind.fields()]
    for key in settings.keys() - allowed:
        raise BertError(f"A model for {name} takes no {key} here. It takes {', '.join(allowed)}.")
    checked = settings_from(kind, own | settings, names)
    return tasks.task_type(name).create(checked, model._source)


def as_model(model: "Model | Path") -> "Model":
    from official_bert.tasks.model import Model

    if isinstance(model, str | os.PathLike):
        return load(model)
    require(
        isinstance(model, Model), f"model is a {type(model).__name__}. Give a model or its folder."
    )
    return model


def _runtime(model: "Model", task: "Task", use: str) -> Any:
    """The model's own predictor where it fits, since that is already traced."""
    from official_bert.checkpoints.source import StoredTask
    from official_bert.tasks.base import load_network
    from official_bert.tasks.model import runtime_of

    size, network = task.settings.batch_size(use), model._network
    if network is not None and type(task) is not type(model._task):
        network = load_network(task.described_model(), task.build)
    elif not size:
        return model._predictor
    return runtime_of(StoredTask(task, network, model._source), size)


def evaluate(model: "Model | Path", data: Any = None, **settings: Any) -> dict[str, float]:
    """The model's scores on `data`, under the keys of `eval_results.txt`. Nothing is written.

    `data` is as for `train`. Without it, a classifier is scored on the rows that it held out.
    `settings` say how to read and decode, as `text_column`, `label_column` and `encoding` do.
    """
    with python_call(names := {"eval_file": "data", "input_file": "data"}, loads=True):
        from official_bert.training.runtime import Evaluation

        model = as_model(model)
        weights = model._source.weights
        name = "pretraining" if model._source.metadata.objective else model.task  # as for ELECTRA
        if name == "pretraining":
            model._require_network("give its pretraining losses")
        is_onnx = model._network is None  # its path is a folder, and a checkpoint's is a prefix
        folder = weights.path if is_onnx else os.path.dirname(weights.path) or "."
        own = {"do_eval": True, "eval_file": data, "output_dir": folder}
        task = _inference_task(model, name, own, settings, names)
        task.settings.check()
        task.prepare(None)
        scores = Evaluation(task, task.read_dev(), _runtime(model, task, "eval"))(is_last=True)
        if is_onnx:  # it has no step
            return dict(sorted(scores.items()))
        step = int(weights.read("global_step")) if "global_step" in weights.shapes else 0
        return dict(sorted({**scores, "global_step": step}.items()))


def predict(model: "Model | Path", data: Any, **settings: Any) -> Any:
    """A copy of `data` with the model's answers beside its columns, as `prediction` and others.

    `data` is as for `train`, or a list of strings. A DataFrame, an Arrow table or a Dataset comes
    back as one, and anything else as a list of dicts. `settings` are as for `evaluate`.
    """
    with python_call(names := {"predict_file": "data"}, loads=True):
        from official_bert.io import frames

        model, data = as_model(model), frames.listed_rows(data)
        data = os.path.expanduser(data) if isinstance(data, str | os.PathLike) else data
        require(not settings.keys() & {"task_name", "data_dir"}, "predict takes no GLUE folder.")
        task = _inference_task(model, model.task, {}, settings, names)
        task.prepare(None)
        source = data if isinstance(data, str) else frames.to_table(data, "data", keep_empty=True)
        records, runtime = task.read(source, "test"), _runtime(model, task, "predict")
        return frames.with_answers(data, *task.annotate(records, runtime))


def _label_rows(data: Any, values: dict[str, Any], names: dict[str, str]) -> Any:
    with python_call(names):
        from official_bert import commands

        kind: Any = tasks.settings_type("classification")
        checked = settings_from(kind, {"output_dir": "", **values}, names)
        checked.check_actions()
        checked.check_files()
        return commands.label_rows(checked).taken_from(data)


def audit(data: Any, **settings: Any) -> Any:
    """The rows of `data`, likeliest wrong label first, with `suggested_label` and other columns.

    `data` and `settings` are as for `train`, and the result is of the kind that `predict` gives.
    """
    from official_bert.io.frames import listed_rows

    values = {**settings, "do_audit": True, "train_file": (data := listed_rows(data))}
    return _label_rows(data, values, {"train_file": "data"})


def select_to_label(
    unlabeled_data: Any, num_to_label: int, data: Any = None, **settings: Any
) -> Any:
    """The rows of `unlabeled_data` most worth labelling next. `data` has those labelled so far."""
    from official_bert.io.frames import listed_rows

    pool = listed_rows(unlabeled_data)
    values = {**settings, "unlabeled_file": pool, "num_to_label": num_to_label, "train_file": data}
    return _label_rows(pool, values, {"unlabeled_file": "unlabeled_data", "train_file": "data"})


def export(model: "Model", **settings: Any) -> list[str]:
    """`Model.export`."""
    names: dict[str, str] = {}
    with python_call(names):
        from official_bert import commands
        from official_bert.export.settings import FormatSettings

        checked = settings_from(FormatSettings, settings, names)
        checked.check()
        return commands.export(model._source, checked)


def _settings_help() -> Iterator[str]:
    for folder in dict.fromkeys(tasks.FOLDERS[name] for name in TRAINED_TASKS):
        names = " or ".join(repr(name) for name, own in tasks.FOLDERS.items() if own == folder)
        text = _FLAG.sub(lambda found: found[0][2:], tasks.settings_type(folder).help())
        yield textwrap.indent(f"\n\n=== The settings for {names} ===\n{text}", "    ")


train.__doc__ = "".join([train.__doc__ or "", *_settings_help()])
