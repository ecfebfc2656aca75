"""Reads the pieces of a tokenizer from `tokenizer.json` or from its family's older files."""

import base64
import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tokenization.tokenizer_classes import Part, TokenizerClass
from official_bert.tokenization.vocabulary import read_tokens

log = logging.getLogger(__name__)

MAX_SENTENCEPIECE_BYTES = 64 << 20
_UNMERGED_PIECES = 300  # the bytes, and some special tokens


class Pieces(NamedTuple):
    path: str
    model: Part
    table: list[Part]  # SentencePiece's table of replacements, if there is one


def model_type(model: Mapping[str, Any]) -> str:
    """Older files do not say."""
    guess = "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    return model.get("type") or ("BPE" if "merges" in model else guess)


def _wordpiece(ids: Mapping[str, int], unknown: str) -> Part:
    settings = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {"type": "WordPiece", "unk_token": unknown, **settings, "vocab": ids}


def _bpe(ids: Mapping[str, int], merges: list[Any]) -> Part:
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
    return {"type": "BPE", "vocab": ids, "merges": pairs}


def _unigram(pieces: list[Any], unknown_id: int) -> Part:
    return {"type": "Unigram", "unk_id": unknown_id, "vocab": pieces}


def from_tokenizer_json(path: str, content: Mapping[str, Any], unknown: str) -> Pieces:
    model, normalizer = content["model"], content.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    table = [step for step in steps if step.get("precompiled_charsmap")][:1]
    match model_type(model):
        case "WordPiece":
            return Pieces(path, _wordpiece(model["vocab"], unknown), [])
        case "BPE":
            return Pieces(path, _bpe(model["vocab"], model["merges"]), [])
    return Pieces(path, _unigram(model["vocab"], model["unk_id"]), table)


def from_own_file(path: str, kind: TokenizerClass, unknown: str) -> Pieces:
    match kind.model_type:
        case "WordPiece":
            ids = {token: index for index, token in enumerate(read_tokens(path))}
            return Pieces(path, _wordpiece(ids, unknown), [])
        case "BPE":
            ids = text_files.read_json_object(path)
            merges = _read_merges(os.path.join(os.path.dirname(path), "merges.txt"), len(ids))
            return Pieces(path, _bpe(ids, merges), [])
    return _read_sentencepiece(path, kind, unknown)


def _read_merges(path: str, pieces: int) -> list[list[str]]:
    merges = []
    for number, line in enumerate(text_files.read_lines(path, utf_only=True), start=1):
        if (pair := line.split()) and not line.startswith("#version"):
            if len(pair) != 2:
                raise BertError(f"{path}, line {number}: expected two pieces. Download it again.")
            merges.append(pair)
    if 2 * len(merges) < pieces - _UNMERGED_PIECES:
        log.warning(f"{path} has {len(merges):,} merges for {pieces:,} pieces. Is it cut short?")
    return merges


def _read_sentencepiece(path: str, kind: TokenizerClass, unknown: str) -> Pieces:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    if files.size(path) > MAX_SENTENCEPIECE_BYTES:
        raise BertError(f"{path} is over the limit of 64 MiB for a SentencePiece model.")
    schema: Any = sentencepiece_model_pb2
    try:
        with files.open_binary(path) as file:
            model = schema.ModelProto.FromString(file.read())
    except DecodeError:
        model = schema.ModelProto()
    if not model.pieces or not model.HasField("normalizer_spec"):  # it comes last in the file
        raise BertError(f"{path} is not a whole SentencePiece model. Download it again.")
    pieces = kind.renumber([[piece.piece, piece.score] for piece in model.pieces])
    ids = (index for index, (piece, _) in enumerate(pieces) if piece == unknown)
    replacements = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    table = [{"type": "Precompiled", "precompiled_charsmap": replacements}] if replacements else []
    return Pieces(path, _unigram(pieces, next(ids, model.trainer_spec.unk_id)), table)
