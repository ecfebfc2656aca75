"""Reads the tokenizer of a model in Hugging Face's layout."""

import json
import logging
import os
from typing import Any

from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tokenization import Tokenizer, added_tokens, tokenizer_classes, tokenizer_pieces
from official_bert.tokenization.pipeline import (
    Pipeline,
    cut_out_tokens,
    has_rules_of_2018,
    model_tokens,
)
from official_bert.tokenization.tokenizer_classes import (
    BERT,
    BERT_ROLES,
    CLASSES,
    ROBERTA_ROLES,
    Part,
    Settings,
    TokenizerClass,
)
from official_bert.tokenization.vocabulary import CLS, SEP, UNK, Vocabulary

log = logging.getLogger(__name__)

VOCAB_FILE = BERT.own_file
TOKENIZER_FILE = "tokenizer.json"
SETTINGS_FILE = "tokenizer_config.json"
PIPELINE_FILES = (TOKENIZER_FILE, SETTINGS_FILE)

# Other values cut words in ways that the `tokenizers` library does not have.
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


def read_tokenizer(folder: str, vocab_size: int | None) -> tuple[Vocabulary | None, bool | None]:
    """The vocabulary, a `Pipeline` unless `vocab.txt` can describe it, and the recorded casing."""
    return _Files(folder).read(vocab_size)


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
        if own.tokens[: len(given)] == given.tokens:  # the model's vocab.txt, which says less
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
        for key, value in _REQUIRED_SETTINGS.items():
            if settings.get(key, value) != value:
                raise BertError(
                    f"{self._folder}: the tokenizer sets {key} to {settings[key]!r}, which is not "
                    "supported. The model would get other ids than it was trained on."
                )
        return settings

    def _class(self, name: str) -> TokenizerClass | None:
        """None if tokenizer.json is to be followed in everything, or if there are no files."""
        key = tokenizer_classes.class_key(name)
        kind, model = CLASSES.get(key), self._content.get("model")
        stored = tokenizer_pieces.model_type(model) if isinstance(model, dict) else None
        if kind and (stored == kind.model_type or (not stored and self._file(kind.own_file))):
            return kind
        if kind is None and key not in tokenizer_classes.GENERIC_CLASSES:
            if stored == "WordPiece" or (self._file(VOCAB_FILE) and not self._file("bpe.codes")):
                return BERT
            raise BertError(
                f"{self._folder}: the tokenizer is a {name}, which is not supported. "
                "docs/tokenizers.md lists those that are."
            )
        return BERT if not stored and self._file(VOCAB_FILE) else None

    def _read(self, vocab_size: int | None) -> tuple[Vocabulary | None, bool | None]:
        settings = self._settings()
        kind = self._class(settings.get("tokenizer_class", "PreTrainedTokenizerFast"))
        recorded, listed = settings.get("do_lower_case"), self._content.get("added_tokens") or []
        if kind:
            roles = {**kind.roles, **added_tokens.named_roles(settings)}
            path, definition = self._by_class(kind, settings, roles[UNK])
        elif isinstance(self._content.get("model"), dict):
            path, definition = self._path, self._as_stored()
            roles = {
                **_usual_roles(definition["model"], listed),
                **added_tokens.named_roles(settings),
            }
            recorded = (definition["normalizer"] or {}).get("lowercase")
        else:
            return None, recorded
        listed = added_tokens.listed_tokens(self._folder, settings, listed, roles)
        added = added_tokens.with_ids(listed, definition["model"], vocab_size, path)
        definition = {"version": "1.0", "added_tokens": added, **definition}
        if has_rules_of_2018(definition, roles) and not cut_out_tokens(definition, roles):
            if vocab_file := self._file(VOCAB_FILE):
                return Vocabulary.from_file(vocab_file), recorded
            return Vocabulary(tuple(model_tokens(definition["model"])), path), recorded
        ids = {token["content"]: token["id"] for token in added}
        roles = {role: token for role, token in roles.items() if token in ids}
        if not definition.get("post_processor"):
            ends = ((roles[role], ids[roles[role]]) for role in (CLS, SEP))
            definition["post_processor"] = tokenizer_classes.post_processor(
                (kind or BERT).pair, *ends
            )
        pipeline = Pipeline.of(definition, roles, path)
        return pipeline, pipeline.lower_case

    def _by_class(self, kind: TokenizerClass, settings: Settings, unknown: str) -> tuple[str, Part]:
        if isinstance(self._content.get("model"), dict):
            pieces = tokenizer_pieces.from_tokenizer_json(self._path, self._content, unknown)
        else:
            own_file = os.path.join(self._folder, kind.own_file)
            pieces = tokenizer_pieces.from_own_file(own_file, kind, unknown)
        if kind is BERT and "do_lower_case" not in settings:  # as with many domain models
            looks_uncased = Vocabulary(tuple(pieces.model["vocab"])).looks_uncased()
            settings = {**settings, "do_lower_case": looks_uncased is not False}
        steps = kind.steps(settings, pieces.table)
        return pieces.path, {
            "normalizer": _in_sequence("normalizers", steps.normalizers),
            "pre_tokenizer": _in_sequence("pretokenizers", steps.pre_tokenizers),
            "decoder": steps.decoder,
            "model": pieces.model,
        }

    def _as_stored(self) -> Part:
        """Without truncation, padding and BPE's dropout."""
        names = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
        parts = {name: self._content.get(name) for name in names}
        model = {key: value for key, value in self._content["model"].items() if key != "dropout"}
        model["type"] = tokenizer_pieces.model_type(model)
        steps = json.dumps([parts["normalizer"], parts["pre_tokenizer"]], ensure_ascii=False)
        if model["type"] == "WordPiece":
            marks_words = model.get("continuing_subword_prefix", "##") == "##"
        else:
            marks_words = "ByteLevel" in steps or "▁" in steps
        if not marks_words:
            raise BertError(
                f"{self._path} is not a WordPiece, byte-level BPE or SentencePiece tokenizer, "
                "the only kinds that are supported."
            )
        return {**parts, "model": model}


def _in_sequence(key: str, steps: list[Part]) -> Part | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def _usual_roles(model: Part, added: list[Part]) -> dict[str, str]:
    tokens = {*model_tokens(model), *(token["content"] for token in added)}
    usual = [*ROBERTA_ROLES.items(), *BERT_ROLES.items()]
    return {role: token for role, token in usual if token in tokens}


# MERGED Writes a tokenizer as the files that transformers loads.


def write_pipeline(folder: str, pipeline: Pipeline, **settings: Any) -> None:
    """As files that transformers follows in everything, whatever the model's family."""
    keys = added_tokens.ROLE_KEYS.items()
    roles = {key: pipeline.roles[role] for key, role in keys if role in pipeline.roles}
    settings = {**roles, **settings, "tokenizer_class": "PreTrainedTokenizerFast"}
    text_files.write_lines(os.path.join(folder, TOKENIZER_FILE), [pipeline.definition])
    text_files.write_json(os.path.join(folder, SETTINGS_FILE), settings)


def write_tokenizer(
    folder: str, tokenizer: Tokenizer, max_length: int, for_words: bool = False
) -> None:
    """The files that `AutoTokenizer` loads. `for_words` suits texts that come split into words."""
    segments = ["token_type_ids"] if tokenizer.pair.second_segment else []
    inputs = {"model_input_names": ["input_ids", *segments, "attention_mask"]}
    if isinstance(tokenizer.vocabulary, Pipeline):
        pipeline = tokenizer.vocabulary.with_prefix_space() if for_words else tokenizer.vocabulary
        return write_pipeline(folder, pipeline, model_max_length=max_length, **inputs)
    settings = {
        "do_lower_case": tokenizer.do_lower_case,
        "model_max_length": max_length,
        "tokenizer_class": "BertTokenizer",
    }
    text_files.write_json(
        os.path.join(folder, SETTINGS_FILE), settings | ({} if segments else inputs)
    )
    tokenizer.vocabulary.save(os.path.join(folder, VOCAB_FILE))
