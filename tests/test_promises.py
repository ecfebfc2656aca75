"""What was released keeps working: flags and Python names.

`fixtures/surface.json` may only grow. `python -m tests.test_promises` prints today's surface.
"""

import importlib
import inspect
import json
import pkgutil

from official_bert.inference.stored import _MODELS

from official_bert import cli
from tests.support import FIXTURES, ROOT

PUBLIC = {
    "": "load",
    ".tokenization": "FullTokenizer",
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


def surface():
    found = {}
    for script in sorted(ROOT.glob("*.py")):
        importlib.import_module(script.stem).define_flags(flags := cli.FlagSet())
        lines = flags.help().splitlines()
        found[script.name] = [line.split()[0] for line in lines if line.startswith("  --")]
    for holder, names in PUBLIC.items():
        for path in (f"official_bert{holder}.{name}" for name in names.split()):
            found[path] = parameters(pkgutil.resolve_name(path))
    for task, kind in _MODELS.items():
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") and (task == "embedding" or name in vars(kind)):
                found[f"{task} model: {name}"] = parameters(method)
    return found


def test_no_flag_default_or_parameter_is_lost():
    today = surface()
    for name, promised in json.loads((FIXTURES / "surface.json").read_text()).items():
        kept = [item for item in today[name] if item in promised]
        assert sorted(kept) == sorted(promised) if name.endswith(".py") else kept == promised, name


if __name__ == "__main__":
    lines = (f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
