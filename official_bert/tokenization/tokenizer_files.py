"""Reads and writes the tokenizer files of a model in Hugging Face's layout."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from official_bert.errors import BertError, log
from official_bert.io import files, text_files
from official_bert.tokenization import Tokenizer
from official_bert.tokenization import tokenizer_classes as classes
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.moses import MosesTokenizer
from official_bert.tokenization.pipeline import MOSES, Pipeline, additions_to_2018, model_tokens
from official_bert.tokenization.tokenizer_classes import BERT, Part, Settings, TokenizerClass
from official_bert.tokenization.vocabulary import CLS, SEP, UNK, Vocabulary

VOCAB_FILE = BERT.own_file
TOKENIZER_FILE = "tokenizer.json"
SETTINGS_FILE = "tokenizer_config.json"
PIPELINE_FILES = (TOKENIZER_FILE, SETTINGS_FILE)

# Other values split words in ways that the `tokenizers` library does not have.
_REQUIRED_SETTINGS = {
    "do_basic_tokenize": True,
    "word_tokenizer_type": "basic",
    "subword_tokenizer_type": "wordpiece",
}
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# Each role, by the key that names its token in tokenizer_config.json.
_ROLE_KEYS = {
    f"{name}_token": f"[{name.upper()}]"
    for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
}


def read_tokenizer(folder: str, vocab_size: int | None) -> tuple[Vocabulary | None, bool | None]:
    """The vocabulary, a `Pipeline` unless `vocab.txt` can describe it, and the recorded casing."""
    return _Files(folder).read(vocab_size)


def read_input_settings(folder: str) -> tuple[bool, bool]:
    """Whether a long text loses its start, and whether the model is given segment ids."""
    settings = text_files.read_optional_json(path := os.path.join(folder, SETTINGS_FILE))
    side = settings.get("truncation_side")
    if side is None:
        stored = text_files.read_optional_json(folder, TOKENIZER_FILE).get("truncation")
        side = str(stored.get("direction", "right")).lower() if type(stored) is dict else "right"
    if side not in ("left", "right"):
        raise BertError(f"{path}: truncation_side is {side!r}. Give left or right.")
    names = settings.get("model_input_names")
    return side == "left", not isinstance(names, list) or "token_type_ids" in names


def read_vocab_file(path: str) -> Vocabulary:
    """What `--vocab_file` names: a `vocab.txt`, or a `tokenizer.json` with the files beside it."""
    if not path.endswith(".json"):
        return Vocabulary.from_file(path)
    found = _Files(*os.path.split(path)).read(None)[0] if files.exists(path) else None
    if found is None:
        raise BertError(f"{path} is missing, or is no tokenizer.json. Name one, or a vocab.txt.")
    return found


def replaced_vocabulary(own: Vocabulary | None, vocab_file: str) -> Vocabulary:
    """The vocabulary to use when `--vocab_file` is given for a model that may have its own."""
    given = read_vocab_file(vocab_file)
    if isinstance(own, Pipeline) and not isinstance(given, Pipeline):
        if own.tokens[: len(given)] == given.tokens:  # the model's vocab.txt, without the rest
            return own
        if not own.is_wordpiece:
            raise BertError(
                f"{vocab_file} is a WordPiece vocabulary, but the model has another kind of "
                f"tokenizer, {own.path}. Drop --vocab_file."
            )
    if own and given.tokens[: len(own)] != own.tokens:
        log.warning(f"{given.path} differs from the model's own {own.path}.")
    return given


class _Files:
    """A folder's tokenizer, read as transformers' `AutoTokenizer` reads it."""

    def __init__(self, folder: str, name: str = TOKENIZER_FILE) -> None:
        self._folder, self._path = folder, os.path.join(folder, name)
        self._content = text_files.read_optional_json(self._path)

    def read(self, vocab_size: int | None) -> tuple[Vocabulary | None, bool | None]:
        try:
            return self._read(vocab_size)
        except BertError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise BertError(
                f"{self._folder or '.'}: the tokenizer's files are not as transformers writes them "
                f"({type(error).__name__}: {error}). Download them again."
            ) from None

    def _file(self, name: str) -> str | None:
        path = os.path.join(self._folder, name)
        return path if files.exists(path) else None

    def _settings(self) -> dict[str, Any]:
        normalizer = self._content.get("normalizer") or {}
        config = text_files.read_optional_json(self._folder, "config.json")
        sources = [
            {"tokenizer_class": config.get("model_type")},
            {"tokenizer_class": config.get("tokenizer_class")},
            {key: normalizer.get(name) for key, name in _NORMALIZER_KEYS.items()},
            text_files.read_optional_json(self._folder, "special_tokens_map.json"),
            text_files.read_optional_json(self._folder, SETTINGS_FILE),
        ]
        settings = {k: v for source in sources for k, v in source.items() if v is not None}
        # The class whose code comes with the model wins. Only its name is read.
        code = settings.get("auto_map") or {}
        for name in filter(None, code.get("AutoTokenizer", ()) if type(code) is dict else code):
            settings["tokenizer_class"] = name.rpartition(".")[2]
        for key, value in _REQUIRED_SETTINGS.items():
            if settings.get(key, value) != value:
                raise BertError(
                    f"{self._folder}: the tokenizer sets {key} to {settings[key]!r}, which is not "
                    "supported. The model would get other ids than it was trained on."
                )
        return settings

    def _class(self, name: str) -> TokenizerClass | None:
        """None if tokenizer.json is to be followed in everything, or if there are no files."""
        key = classes.class_key(name)
        kind, model = classes.CLASSES.get(key), self._content.get("model")
        stored = classes.model_type(model) if isinstance(model, dict) else None
        if kind and (stored == kind.model_type or (not stored and self._file(kind.own_file))):
            return kind
        if kind is None and key not in classes.GENERIC_CLASSES:
            raise BertError(
                f"{self._folder}: the tokenizer is a {name}, which is not supported. If it cuts "
                f"text just as BERT's does, name BertTokenizer in {SETTINGS_FILE}."
            )
        return BERT if not stored and self._file(VOCAB_FILE) else None

    def _read(self, vocab_size: int | None) -> tuple[Vocabulary | None, bool | None]:
        settings = self._settings()
        kind = self._class(settings.get("tokenizer_class", "PreTrainedTokenizerFast"))
        recorded, listed = settings.get("do_lower_case"), self._content.get("added_tokens") or []
        if kind:
            roles = {**kind.roles, **_named_roles(settings), **kind.fixed_roles}
            path, definition = self._by_class(kind, settings, roles[UNK])
        elif isinstance(self._content.get("model"), dict):
            path, definition = self._path, self._as_stored()
            roles = _usual_roles(definition["model"], listed) | _named_roles(settings)
            recorded = (definition["normalizer"] or {}).get("lowercase")
        else:
            return None, recorded
        listed = _listed_tokens(self._folder, settings, listed, roles)
        added = _with_ids(listed, definition["model"], vocab_size, path)
        definition = {"version": "1.0", "added_tokens": added, **definition}
        if additions_to_2018(definition, roles) == []:
            if vocab_file := self._file(VOCAB_FILE):
                return Vocabulary.from_file(vocab_file), recorded
            return Vocabulary(tuple(model_tokens(definition["model"])), path), recorded
        ids = {token["content"]: token["id"] for token in added}
        roles = {role: token for role, token in roles.items() if token in ids}
        if not definition.get("post_processor"):
            ends = ((roles[role], ids[roles[role]]) for role in (CLS, SEP))
            definition["post_processor"] = classes.post_processor((kind or BERT).template, *ends)
        pipeline = Pipeline.of(definition, roles, path)
        return pipeline, pipeline.lower_case

    def _by_class(self, kind: TokenizerClass, settings: Settings, unknown: str) -> tuple[str, Part]:
        path, content = self._path, self._content
        if not isinstance(content.get("model"), dict):
            path = os.path.join(self._folder, kind.own_file)
            content = classes.read_own_file(path, kind, unknown)
        model, table = classes.model_and_table(content, unknown)
        if kind is BERT and _looks_like_sentencepiece(model["vocab"]):
            raise BertError(
                f"{path} holds SentencePiece's pieces, as KoBERT's does, and not WordPiece's. "
                "A BERT with such a tokenizer needs a tokenizer.json, and its class named."
            )
        if (
            kind.model_type == "WordPiece" and "do_lower_case" not in settings
        ):  # as with many domain models
            looks_uncased = Vocabulary(tuple(model["vocab"])).looks_uncased()
            settings = {**settings, "do_lower_case": looks_uncased is not False}
        return path, {**kind.steps(settings, table), "model": model}

    def _as_stored(self) -> Part:
        """Without truncation, padding and BPE's dropout."""
        names = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
        parts = {name: self._content.get(name) for name in names}
        model = {key: value for key, value in self._content["model"].items() if key != "dropout"}
        model["type"] = classes.model_type(model)
        steps = json.dumps([parts["normalizer"], parts["pre_tokenizer"]], ensure_ascii=False)
        if model["type"] == "WordPiece":
            marks_words = model.get("continuing_subword_prefix", "##") == "##"
        else:
            marks_words = "ByteLevel" in steps or "▁" in steps or parts["pre_tokenizer"] == MOSES
        if not marks_words:
            raise BertError(
                f"{self._path} is not a WordPiece, byte-level BPE or SentencePiece tokenizer, "
                "the only kinds that are supported."
            )
        return {**parts, "model": model}


def _looks_like_sentencepiece(tokens: Collection[str]) -> bool:
    """Its pieces mark the start of a word, where WordPiece's mark a continuation."""
    starts, continuations = (sum(t.startswith(mark) for t in tokens) for mark in ("▁", "##"))
    return starts > max(continuations, len(tokens) // 10)


def _usual_roles(model: Part, added: list[Part]) -> dict[str, str]:
    tokens = {*model_tokens(model), *(token["content"] for token in added)}
    usual = [*classes.ROBERTA_ROLES.items(), *classes.BERT_ROLES.items()]
    return {role: token for role, token in usual if token in tokens}


def _entry(token: str | Mapping[str, Any], special: bool) -> Part:
    """Files give a token as a string, or as an object with some of its options."""
    given: Mapping[str, Any] = {"content": token} if isinstance(token, str) else token
    special = given.get("special", special)
    options = {"single_word": False, "lstrip": False, "rstrip": False}
    options |= {"normalized": not special, "special": special}
    if not isinstance(given["content"], str):
        raise TypeError(f"the token {given['content']!r} is not a string")
    return {"content": given["content"], **{k: bool(given.get(k, v)) for k, v in options.items()}}


def _named_roles(settings: Settings) -> dict[str, str]:
    named = ((role, settings.get(key)) for key, role in _ROLE_KEYS.items())
    return {role: _entry(token, True)["content"] for role, token in named if token}


def _listed_tokens(
    folder: str, settings: Settings, in_tokenizer_json: Iterable[Part], roles: Mapping[str, str]
) -> list[Part]:
    """The special and added tokens, which four files may list, in the order that gives ids."""
    numbered = {token["id"]: _entry(token, False) for token in in_tokenizer_json}
    if decoder := settings.get("added_tokens_decoder"):
        numbered |= {int(index): _entry(token, False) for index, token in decoder.items()}
    else:
        plain = text_files.read_optional_json(folder, "added_tokens.json")
        numbered = {index: _entry(token, False) for token, index in plain.items()} | numbered
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [roles[role] for role in _ROLE_KEYS.values() if role in roles]
    special += extra.values() if isinstance(extra, dict) else extra
    return [numbered[index] for index in sorted(numbered)] + [_entry(t, True) for t in special]


def _with_ids(tokens: Iterable[Part], model: Part, vocab_size: int | None, path: str) -> list[Part]:
    """Numbers tokens as the library does. Those that the model has no row for are left out."""
    ids = {token: index for index, token in enumerate(model_tokens(model))}
    free, kept, lost = len(model["vocab"]), {}, set()
    for token in tokens:
        if not (content := token["content"]) or content in kept:
            continue
        if content in ids:
            kept[content] = {"id": ids[content], **token}
        elif vocab_size is None or free < vocab_size:
            kept[content], free = {"id": free, **token}, free + 1
        elif not token["special"]:
            lost.add(content)
    if lost:
        log.warning(
            f"{path}: the model's vocab_size has no room for {len(lost):,} added tokens. "
            "They are tokenized like ordinary text."
        )
    return sorted(kept.values(), key=lambda token: token["id"])


def write_pipeline(folder: str, pipeline: Pipeline, **settings: Any) -> None:
    """As files that transformers follows in everything, whatever the model's family."""
    roles = {
        key: pipeline.roles[role] for key, role in _ROLE_KEYS.items() if role in pipeline.roles
    }
    settings = {**roles, **settings, "tokenizer_class": "PreTrainedTokenizerFast"}
    text_files.write_lines(os.path.join(folder, TOKENIZER_FILE), [pipeline.definition])
    text_files.write_json(os.path.join(folder, SETTINGS_FILE), settings)


def _write_moses(folder: str, tokenizer: MosesTokenizer, **settings: Any) -> None:
    """As the files of transformers' own class, since its generic one has no Moses."""
    named = ((key, tokenizer.vocabulary.spelling(role)) for key, role in _ROLE_KEYS.items())
    settings |= {key: token for key, token in named if token in tokenizer.vocab}
    settings |= {"do_lowercase_and_remove_accent": tokenizer.do_lower_case}
    settings["tokenizer_class"] = "XLMTokenizer"
    text_files.write_json(os.path.join(folder, SETTINGS_FILE), settings)
    text_files.write_json(os.path.join(folder, classes.XLM.own_file), tokenizer.vocab)
    text_files.write_lines(os.path.join(folder, "merges.txt"), map(" ".join, tokenizer.merges))


def _with_template(tokenizer: Tokenizer) -> Pipeline | None:
    """The tokenizer's rules, with `[CLS]` where its model wants it. None if `vocab.txt` will do."""
    own, template = tokenizer.vocabulary, tokenizer.template
    if isinstance(own, Pipeline):
        if make_tokenizer(own, own.lower_case).template.cls_last == template.cls_last:
            return own
        definition, roles = json.loads(own.definition), dict(own.roles)
    elif template.cls_last:
        model, _ = classes.model_and_table({"model": {"vocab": own.ids}}, UNK)
        roles = {role: role for role in BERT.roles if role in own.ids}
        added = [{"id": own.ids[token], **_entry(token, True)} for token in roles]
        steps = BERT.steps({"do_lower_case": tokenizer.do_lower_case}, [])
        definition = {"version": "1.0", "added_tokens": added, "model": model, **steps}
    else:
        return None
    ends = ((roles[role], own.special_id(role)) for role in (CLS, SEP))
    definition["post_processor"] = classes.post_processor(template, *ends)
    return Pipeline.of(definition, roles, own.path)


def write_tokenizer(
    folder: str, tokenizer: Tokenizer, max_length: int, for_words: bool = False
) -> None:
    """The files that `AutoTokenizer` loads. `for_words` suits texts that come split into words."""
    segments = ["token_type_ids"] if tokenizer.template.second_segment else []
    inputs = {"model_input_names": ["input_ids", *segments, "attention_mask"]}
    side = {"truncation_side": "left"} if tokenizer.truncates_left else {}
    if isinstance(tokenizer, MosesTokenizer):
        return _write_moses(folder, tokenizer, model_max_length=max_length, **inputs, **side)
    if pipeline := _with_template(tokenizer):
        pipeline = pipeline.with_prefix_space() if for_words else pipeline
        return write_pipeline(folder, pipeline, model_max_length=max_length, **inputs, **side)
    settings: Part = {"do_lower_case": tokenizer.do_lower_case, "model_max_length": max_length}
    settings |= {"tokenizer_class": "BertTokenizer", **({} if segments else inputs), **side}
    text_files.write_json(os.path.join(folder, SETTINGS_FILE), settings)
    tokenizer.vocabulary.save(os.path.join(folder, VOCAB_FILE))
