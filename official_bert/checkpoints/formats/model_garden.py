"""Reads the BERTs of TensorFlow's Model Garden: its checkpoints, and Google's TF2 Hub encoders.

A checkpoint's keys follow Python attributes, which differ from program to program. Its object graph
also has each variable's own name, and those are the same everywhere. Shapes give the sizes. The
rest of the arithmetic is read from a SavedModel's graph, as data, or from a checkpoint's folder.
"""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml
from google.protobuf.message import DecodeError

from official_bert import tf_private
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.formats.hub_encoder import GRAPH_FILES, MAX_GRAPH_BYTES, HubWeights
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError, log, require
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.config import ACTIVATIONS
from official_bert.tokenization.tokenizer_files import VOCAB_FILE
from official_bert.tokenization.vocabulary import Vocabulary

Opened = tuple["GardenWeights", BertConfig, Vocabulary | None, Metadata]
Settings = list[tuple[str, str]]  # a name may come once for each layer. Values are in lower case

_WORDS = "word_embeddings/embeddings"
_DENSE, _NORM = ("kernel", "bias"), ("gamma", "beta")


def _with_leaves(layers: Mapping[str, str]) -> dict[str, str]:
    return {
        f"{theirs}/{leaf}": f"{ours}/{leaf}"
        for theirs, ours in layers.items()
        for leaf in (_NORM if ours.endswith("LayerNorm") else _DENSE)
    }


# The 2018 name for the end of each of the Garden's.
_EMBEDDINGS = {
    _WORDS: "bert/embeddings/word_embeddings",
    "position_embedding/embeddings": "bert/embeddings/position_embeddings",
    "type_embeddings/embeddings": "bert/embeddings/token_type_embeddings",
    **_with_leaves({"embeddings/layer_norm": "bert/embeddings/LayerNorm"}),
}
_BLOCK = _with_leaves(
    {
        **{f"self_attention/{p}": f"attention/self/{p}" for p in ("query", "key", "value")},
        "self_attention/attention_output": "attention/output/dense",
        "self_attention_layer_norm": "attention/output/LayerNorm",
        "intermediate": "intermediate/dense",
        "output": "output/dense",
        "output_layer_norm": "output/LayerNorm",
    }
)
_TRANSFORM = ("cls/predictions/transform/dense", "cls/predictions/transform/LayerNorm")
_HEADS = {
    **_with_leaves({"pooler_transform": "bert/pooler/dense", **{n: n for n in _TRANSFORM}}),
    "cls/predictions/output_bias/bias": "cls/predictions/output_bias",
}
_LAYER = re.compile(r"transformer/layer_(\d{1,4})/(.*)")
_OF_AN_ENCODER = re.compile(r"(^|/)(transformer/|embedding|[^/]*(embeddings?|layer_norm)/)")
_OPTIMIZER_STATE = re.compile(r"optimizer/(?!_trainable_variables)|\.OPTIMIZER_SLOT|^save_counter/")

# Switches that change the arithmetic and no variable, with the values that are BERT's.
_REQUIRED = {
    "norm_first": ("false",),
    "use_query_residual": ("true",),
    "use_sigmoid_attn": ("false",),
    "src_block_size": ("null",),
    "scale_factor": ("null",),
    "type": ("bert", "bert_v2"),
}
_EPSILONS = ("epsilon", "norm_epsilon")
_DROPOUTS = {
    "hidden_dropout_prob": ("hidden_dropout_prob", "dropout_rate", "output_dropout"),
    "attention_probs_dropout_prob": (
        *("attention_probs_dropout_prob", "attention_dropout_rate", "attention_dropout"),
    ),
}
# Keras stores each layer's class and settings as JSON, in one of the graph's files.
_CLASS = re.compile(rb'"class_name": "(?:[\w.]+>)?(\w+)"')
_SETTING = re.compile(rb'"(\w+)": (true|false|null|[-+.e\d]+)[,}]')
_MIXES_TOKENS = re.compile("Encoder|Transformer|Attention")
_BLOCK_CLASSES = {"TransformerEncoderBlock", "Transformer"}
_BERT_CLASSES = {"BertEncoder", "BertEncoderV2", "TransformerEncoder", *_BLOCK_CLASSES}
_BERT_CLASSES |= {"MultiHeadAttention", "SelfAttentionMask"}
# The op that gives each activation away. Its name in the settings can be just "<lambda>".
_ACTIVATION_OPS = {"Pow": "gelu", "Erf": "exact_gelu", "Erfc": "exact_gelu", "Relu": "relu"}
_FOREIGN_OPS = {"Sigmoid", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "MaxPool", "AvgPool"}
_MAX_SETTINGS_BYTES = 1 << 20


def _not_bert(path: str, reason: str) -> BertError:
    return BertError(
        f"{path} is not a plain BERT: {reason}. Of the Model Garden's encoders, only BERT is read. "
        "For another family, name its Hugging Face model."
    )


def _name_of_2018(name: str) -> str | None:
    """Any scopes may stand before the Garden's name."""
    if (layer := _LAYER.search(name)) and layer[2] in _BLOCK:
        return f"bert/encoder/layer_{layer[1]}/{_BLOCK[layer[2]]}"
    known = (_EMBEDDINGS | _HEADS).items()
    return next((ours for end, ours in known if f"/{name}".endswith(f"/{end}")), None)


def _variables(bundle: Bundle) -> list[tuple[str, str]]:
    """Each variable's own name and its key, without the optimizer's."""
    if tf_private.OBJECT_GRAPH_KEY not in bundle.shapes:
        return []
    try:
        graph = tf_private.parse_object_graph(bundle.read(tf_private.OBJECT_GRAPH_KEY).tobytes())
    except DecodeError:
        return []
    named = ((a.full_name, a.checkpoint_key) for node in graph.nodes for a in node.attributes)
    return [
        (n, key) for n, key in named if key in bundle.shapes and not _OPTIMIZER_STATE.search(key)
    ]


class GardenWeights:
    """A task's head keeps its own names, so it is reported as unused."""

    def __init__(self, bundle: Bundle, variables: list[tuple[str, str]], path: str) -> None:
        self.path, self._bundle, self.fingerprint = path, bundle, bundle.fingerprint
        self._keys: dict[str, str] = {}
        for name, key in variables:
            ours = _name_of_2018(name)
            if ours in self._keys:
                raise _not_bert(path, f"it has more than one {name}, and so several encoders")
            if not ours and _OF_AN_ENCODER.search(name):
                raise _not_bert(path, f"it has the variable {name}")
            if ours or bundle.shapes[key]:  # the scalars are counters and switches
                self._keys[ours or f"model_garden/{name}"] = key
        self.shapes = {name: self._shape(name) for name in self._keys}

    def _shape(self, name: str) -> tuple[int, ...]:
        """The Garden gives attention's heads an axis of their own."""
        shape = self._bundle.shapes[self._keys[name]]
        if name.endswith("attention/output/dense/kernel"):
            return math.prod(shape[:-1]), *shape[-1:]
        if "attention/self/" in name:
            return (*shape[:-2], math.prod(shape[-2:]))
        return shape

    def read(self, name: str) -> np.ndarray:
        return self._bundle.read(self._keys[name]).reshape(self.shapes[name])

    def sizes(self) -> dict[str, Any]:
        """The fields of the config that the shapes give."""
        layers = {name.split("/")[2] for name in self._keys if name.startswith("bert/encoder/")}
        blocks = (f"bert/encoder/layer_{i}/" for i in range(len(layers) or 1))
        for name in (*_EMBEDDINGS.values(), *(b + end for b in blocks for end in _BLOCK.values())):
            if name not in self._keys:
                raise _not_bert(self.path, f"it has nothing in the place of {name}")
        first = "bert/encoder/layer_0/"
        query = self._bundle.shapes[self._keys[f"{first}attention/self/query/kernel"]]
        if len(query) != 3 or query[0] != query[1] * query[2]:
            raise _not_bert(self.path, f"its attention has kernels of shape {list(query)}")
        words, positions, types = (self.shapes[name] for name in list(_EMBEDDINGS.values())[:3])
        return {
            "vocab_size": words[0],
            "hidden_size": query[0],
            "num_hidden_layers": len(layers),
            "num_attention_heads": query[1],
            "intermediate_size": math.prod(self.shapes[f"{first}intermediate/dense/bias"]),
            "max_position_embeddings": positions[0],
            "type_vocab_size": types[0],
        }


def _config(path: str, sizes: Mapping[str, Any], settings: Settings) -> BertConfig:
    def only(names: tuple[str, ...], usual: str, kind: Any = str) -> Any:
        found = {kind(value) for name, value in settings if name in names} or {kind(usual)}
        if len(found) > 1:
            raise _not_bert(path, f"its {names[0]} is both {min(found)} and {max(found)}")
        return found.pop()

    for name, value in settings:
        if value not in _REQUIRED.get(name, (value,)):
            raise _not_bert(path, f"its {name} is {value}")
    activation = only(("hidden_activation", "hidden_act"), "gelu")
    if activation.removeprefix("exact_") not in ACTIVATIONS:
        raise _not_bert(path, f"its activation is {activation}")
    try:
        rates = {
            field: float(next((value for name, value in settings if name in names), 0.1))
            for field, names in _DROPOUTS.items()
        }
        epsilon = only(_EPSILONS, "1e-12", float)
    except BertError:
        raise
    except ValueError as error:
        raise BertError(f"{path}: a setting of the model is not a number ({error}).") from None
    return BertConfig.from_dict(
        {
            **sizes,
            **rates,
            "hidden_act": activation.removeprefix("exact_"),
            "gelu_form": "erf" if activation == "exact_gelu" else "tanh",
            "layer_norm_eps": epsilon,
        }
    )


def _warn_of_no_settings(path: str, lack: str) -> None:
    log.warning(
        f"{path} {lack}, so it is taken for BERT as Google trained it. Its variables cannot show a "
        "switch such as norm_first, with which the results would be wrong."
    )


def _graph_settings(folder: str, path: str) -> Settings:
    contents = []
    for file in filter(files.exists, (os.path.join(folder, name) for name in GRAPH_FILES)):
        limit = f"{path} has a graph over the limit of {MAX_GRAPH_BYTES >> 20} MiB."
        require(files.size(file) <= MAX_GRAPH_BYTES, limit)
        with files.open_binary(file) as stream:
            contents.append(stream.read())
    try:
        functions = tf_private.parse_saved_model(contents[0]).meta_graphs[0].graph_def.library
    except (DecodeError, IndexError):
        raise BertError(f"{path}: its {GRAPH_FILES[0]} is damaged. Copy it again.") from None
    ops = {node.op for function in functions.function for node in function.node_def}
    classes = {name.decode() for content in contents for name in _CLASS.findall(content)}
    if others := set(filter(_MIXES_TOKENS.search, classes)) - _BERT_CLASSES:
        raise _not_bert(path, f"it has a layer of the class {min(others)}")
    if ops & _FOREIGN_OPS:
        raise _not_bert(path, f"its graph has the op {min(ops & _FOREIGN_OPS)}")
    if not ops & set(_ACTIVATION_OPS):
        raise _not_bert(path, "its activation is neither GELU nor ReLU")
    if not classes & _BLOCK_CLASSES:
        _warn_of_no_settings(path, f"has no {GRAPH_FILES[1]}")
    settings = [(k.decode(), v.decode()) for each in contents for k, v in _SETTING.findall(each)]
    activations = (("hidden_activation", _ACTIVATION_OPS[op]) for op in ops & set(_ACTIVATION_OPS))
    return [*settings, *activations]


def _settings_beside(prefix: str) -> Settings:
    """From the `params.yaml` of the Garden's trainer, and from a `bert_config.json`."""
    folder = os.path.dirname(prefix)
    found = text_files.read_optional_json(folder, "bert_config.json")
    if files.exists(path := os.path.join(folder, "params.yaml")):
        text = text_files.read_text(path, "utf-8", _MAX_SETTINGS_BYTES)
        try:
            params = yaml.load(text, yaml.BaseLoader)  # makes only strings, lists and dicts
            encoder = params.get("task", params)["model"]["encoder"]
            found |= {**encoder.get(kind := encoder.get("type", "bert"), {}), "type": kind}
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError):
            log.warning(f"{path} does not describe an encoder under task.model.encoder.")
    if not found:
        _warn_of_no_settings(prefix, "has no params.yaml or bert_config.json beside it")
    return [(k, str(v).lower()) for k, v in found.items() if isinstance(v, str | int | float)]


def _has_encoder(variables: list[tuple[str, str]]) -> bool:
    return any(name.endswith(_WORDS) for name, _ in variables)


def _opened(
    weights: GardenWeights, config: BertConfig, vocab_file: str | None, lower_case: bool | None
) -> Opened:
    arithmetic = {"gelu_form": config.gelu_form, "layer_norm_eps": config.layer_norm_eps}
    vocabulary = Vocabulary.from_file(vocab_file) if vocab_file else None
    return weights, config, vocabulary, Metadata(do_lower_case=lower_case).updated(**arithmetic)


def open_checkpoint(prefix: str) -> Opened | None:
    """None unless the checkpoint holds an encoder of the Garden's."""
    if not _has_encoder(variables := _variables(bundle := Bundle(prefix))):
        return None
    weights = GardenWeights(bundle, variables, prefix)
    config = _config(prefix, weights.sizes(), _settings_beside(prefix))
    vocab_file = os.path.join(os.path.dirname(prefix), VOCAB_FILE)
    return _opened(weights, config, vocab_file if files.exists(vocab_file) else None, None)


def open_encoder(saved: HubWeights) -> Opened:
    """A SavedModel that `export_model.py` did not write."""
    require(
        _has_encoder(variables := _variables(saved.bundle)),
        f"{saved.path} is a SavedModel, but not an encoder from export_model.py --format=hub or "
        "from the Model Garden. Name such an encoder, or the model that it was made from.",
    )
    weights = GardenWeights(saved.bundle, variables, saved.path)
    config = _config(saved.path, weights.sizes(), _graph_settings(saved.folder, saved.path))
    casing = (key for _, key in variables if key.startswith("do_lower_case/"))
    lower_case = next((bool(saved.bundle.read(key).all()) for key in casing), None)
    # The vocabulary keeps the name that it had at the export.
    texts = [name for name in files.list_dir(saved.assets) if name.endswith(".txt")]
    vocab_file = os.path.join(saved.assets, texts[0]) if len(texts) == 1 else None
    return _opened(weights, config, vocab_file, lower_case)
