"""What was released keeps working: flags and Python names.

`fixtures/surface.json` may only grow. `python -m tests.test_promises` prints today's surface.
"""

import inspect
import json
import pkgutil

import official_bert
from official_bert import api, tasks
from official_bert.tasks.model import Model
from official_bert.tasks.summarization.abstractive import AbstractiveTask
from tests.support import FIXTURES, ROOT, run

PUBLIC = {
    "": "load train evaluate predict audit select_to_label build_index open_index",
    ".search.index.Index": "search answer evaluate add remove document",
    ".tokenization": (
        "FullTokenizer BasicTokenizer WordpieceTokenizer load_vocab convert_by_vocab "
        "convert_tokens_to_ids convert_ids_to_tokens convert_to_unicode printable_text "
        "whitespace_tokenize validate_case_matches_checkpoint"
    ),
    ".tokenization.FullTokenizer": (
        "tokenize encode encode_with_offsets convert_tokens_to_ids convert_ids_to_tokens"
    ),
    ".modeling": "BertConfig BertModel",
    ".modeling.BertConfig": "from_dict from_json_file to_dict to_json_string",
    ".optimization": "create_optimizer AdamWeightDecayOptimizer LambOptimizer WarmupLinearDecay",
    ".keras_layers": "HubEncoder HubPreprocessor",
}


def parameters(function):
    function = function.__init__ if inspect.isclass(function) else function
    found = inspect.signature(function).parameters.values()
    return [p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in found]


def model_types():
    """What `load` gives for each task that a model can store."""
    every_task = FIXTURES / "formats" / "every_task"
    stored = [name for name in tasks.FOLDERS if (every_task / name).is_dir()]
    models = {name: type(official_bert.load(every_task / name)) for name in stored}
    later = [name for name in tasks.FOLDERS if name not in (*stored, "distillation")]
    kinds = {name: tasks.task_type(name).model_type for name in later}
    return (
        kinds | models | {"embedding": Model, AbstractiveTask.names[0]: AbstractiveTask.model_type}
    )


def surface():
    found = {}
    for script in sorted(ROOT.glob("*.py")):
        lines = run(script.stem, "--help").out.splitlines()
        found[script.name] = [line.split()[0] for line in lines if line.startswith("  --")]
    for holder, names in PUBLIC.items():
        for path in (f"official_bert{holder}.{name}" for name in names.split()):
            found[path] = parameters(pkgutil.resolve_name(path))
    for task, kind in model_types().items():
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") and (task == "embedding" or name in vars(kind)):
                found[f"{task} model: {name}"] = parameters(method)
    found["tasks of train"] = api.TRAINED_TASKS
    for task in tasks.FOLDERS:
        found[f"{task} settings for inference"] = list(tasks.settings_type(task).for_inference)
    return found


def test_no_flag_default_or_parameter_is_lost():
    today = surface()
    for name, promised in json.loads((FIXTURES / "surface.json").read_text()).items():
        kept = [item for item in today[name] if item in promised]
        is_ordered = name.startswith("official_bert.") or " model: " in name  # parameters
        assert kept == promised if is_ordered else sorted(kept) == sorted(promised), name


if __name__ == "__main__":
    lines = (f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
