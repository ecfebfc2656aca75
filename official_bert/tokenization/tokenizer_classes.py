"""What transformers' tokenizer classes do, as parts of a `tokenizer.json`.

A class takes only the pieces from a model's files. The rest comes from the class and from
`tokenizer_config.json`, whatever the model's own `tokenizer.json` says.
"""

import base64
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from official_bert.errors import BertError, log
from official_bert.io import files, text_files
from official_bert.tokenization.base import Template
from official_bert.tokenization.pipeline import MOSES
from official_bert.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, read_tokens

Part = dict[str, Any]
Settings = Mapping[str, Any]
ScoredPieces = list[list[Any]]  # [piece, log-probability]

BERT_ROLES = {role: role for role in (UNK, SEP, PAD, CLS, MASK)}
ROBERTA_ROLES = {CLS: "<s>", SEP: "</s>", UNK: "<unk>", PAD: "<pad>", MASK: "<mask>"}
_ROBERTA_PAIR = Template(separators=2, second_segment=0)

MAX_SENTENCEPIECE_BYTES = 64 << 20
_UNMERGED_PIECES = 300  # the bytes, and some special tokens


class TokenizerClass(NamedTuple):
    model_type: str  # of the `tokenizers` library
    own_file: str  # has the pieces if there is no tokenizer.json
    roles: Mapping[str, str]
    template: Template
    # From the settings, and a list that holds SentencePiece's table of replacements if there is
    # one, to the normalizer, pre-tokenizer and decoder.
    steps: Callable[[Settings, list[Part]], Part]
    # From the pieces of a SentencePiece file to those of the model.
    renumber: Callable[[ScoredPieces], ScoredPieces] = list
    fixed_roles: Mapping[str, str] = {}  # whatever the settings name


def _part(kind: str, **settings: Any) -> Part:
    return {"type": kind, **settings}


def _steps(normalizers: list[Part], pre_tokenizers: list[Part], decoder: Part) -> Part:
    def joined(key: str, steps: list[Part]) -> Part | None:
        return _part("Sequence", **{key: steps}) if len(steps) > 1 else next(iter(steps), None)

    return {
        "normalizer": joined("normalizers", normalizers),
        "pre_tokenizer": joined("pretokenizers", pre_tokenizers),
        "decoder": decoder,
    }


def _replace(old: str, new: str, kind: str = "String") -> Part:
    return _part("Replace", pattern={kind: old}, content=new)


def _metaspace(settings: Settings, otherwise: str = "never") -> Part:
    scheme = "always" if settings.get("add_prefix_space", True) else otherwise
    return _part("Metaspace", replacement="▁", prepend_scheme=scheme, split=True)


def _bert(settings: Settings, table: list[Part]) -> Part:
    normalizer = _part(
        "BertNormalizer",
        clean_text=True,
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings["do_lower_case"],
    )
    decoder = _part("WordPiece", prefix="##", cleanup=True)
    return _steps([normalizer], [_part("BertPreTokenizer")], decoder)


def _roberta(settings: Settings, table: list[Part]) -> Part:
    spaced = settings.get("add_prefix_space", False)
    byte_level = _part("ByteLevel", add_prefix_space=spaced, trim_offsets=True, use_regex=True)
    return _steps([], [byte_level], byte_level)


def _xlm_r(settings: Settings, table: list[Part]) -> Part:
    return _steps(table, [_part("WhitespaceSplit"), _metaspace(settings)], _metaspace(settings))


def _albert(settings: Settings, table: list[Part]) -> Part:
    normalizers = [_replace("``", '"'), _replace("''", '"')]
    if not settings.get("keep_accents"):
        normalizers += [_part("NFKD"), _part("StripAccents")]
    if settings.get("do_lower_case", True):
        normalizers.append(_part("Lowercase"))
    return _xlm_r(settings, normalizers + table)


def _deberta(settings: Settings, table: list[Part]) -> Part:
    strip = _part("Strip", strip_left=False, strip_right=True)
    lower = [_part("Lowercase")] if settings.get("do_lower_case") else []
    if table:
        normalizers = [*lower, *table, strip, _replace(" {2,}", " ", "Regex")]
    else:
        normalizers = [*lower, _replace(r"\s{2,}|[\n\r\t]", " ", "Regex"), _part("NFC"), strip]
    marks = [_part("Punctuation", behavior="Isolated")] if settings.get("split_by_punct") else []
    metaspace = _metaspace(settings, otherwise="first")
    return _steps(normalizers, [*marks, metaspace], metaspace)


def _xlnet(settings: Settings, table: list[Part]) -> Part:
    return _albert({"do_lower_case": False, **settings}, table)


def _bigbird(settings: Settings, table: list[Part]) -> Part:
    normalizers = [_replace(r" +\z", "", "Regex"), _replace(" {2,}", "▁", "Regex")]
    return _steps(normalizers, [_metaspace(settings)], _metaspace(settings))


def _xlm(settings: Settings, table: list[Part]) -> Part:
    lower = [_part("Lowercase")] if settings.get("do_lowercase_and_remove_accent", True) else []
    return _steps(lower, [MOSES], _part("BPEDecoder", suffix="</w>"))


def _unscored(*tokens: str) -> ScoredPieces:
    return [[token, 0.0] for token in tokens]


def _as_in_xlm_roberta(pieces: ScoredPieces) -> ScoredPieces:
    return [*_unscored("<s>", "<pad>", "</s>", "<unk>"), *pieces[3:], *_unscored("<mask>")]


def _as_in_camembert(pieces: ScoredPieces) -> ScoredPieces:
    first = _unscored("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>")
    return [*first, ["<unk>NOTUSED", -100.0], *pieces[1:], *_unscored("<mask>")]


BERT = TokenizerClass("WordPiece", "vocab.txt", BERT_ROLES, Template(), _bert)
_ROBERTA = TokenizerClass("BPE", "vocab.json", ROBERTA_ROLES, _ROBERTA_PAIR, _roberta)
_XLM_R = TokenizerClass("Unigram", "sentencepiece.bpe.model", ROBERTA_ROLES, _ROBERTA_PAIR, _xlm_r)
_ALBERT_ROLES = {**BERT_ROLES, UNK: "<unk>", PAD: "<pad>"}
_XLNET_ROLES = {**ROBERTA_ROLES, CLS: "<cls>", SEP: "<sep>"}
_XLM_ROLES = {**ROBERTA_ROLES, MASK: "<special1>"}
XLM = TokenizerClass(
    "BPE", "vocab.json", _XLM_ROLES, Template(second_segment=0), _xlm, fixed_roles={CLS: "<s>"}
)

# By the class's name or the config's model_type, as `class_key` gives it.
CLASSES = {
    **dict.fromkeys(("bert", "distilbert", "electra", "mobilebert", "convbert"), BERT),
    **dict.fromkeys(("squeezebert", "layoutlm", "lxmert", "retribert", "realm"), BERT),
    **dict.fromkeys(("dprcontextencoder", "dprquestionencoder", "dprreader"), BERT),
    **dict.fromkeys(("roberta", "longformer"), _ROBERTA),
    "mpnet": BERT._replace(roles={**ROBERTA_ROLES, UNK: UNK}, template=_ROBERTA_PAIR),
    "deberta": _ROBERTA._replace(roles=BERT_ROLES),
    "bigbird": TokenizerClass("Unigram", "spiece.model", _ALBERT_ROLES, Template(), _bigbird),
    "xlnet": TokenizerClass(
        "Unigram", "spiece.model", _XLNET_ROLES, Template(cls_last=True), _xlnet
    ),
    "xlm": XLM,
    "xlmroberta": _XLM_R._replace(renumber=_as_in_xlm_roberta),
    "camembert": _XLM_R._replace(renumber=_as_in_camembert),
    "albert": TokenizerClass("Unigram", "spiece.model", _ALBERT_ROLES, Template(), _albert),
    "debertav2": TokenizerClass("Unigram", "spm.model", BERT_ROLES, Template(), _deberta),
}
# These follow tokenizer.json in everything.
GENERIC_CLASSES = ("pretrained", "sbackend", "modernbert")


def class_key(name: str) -> str:
    return re.sub("[-_]|Tokenizer|Fast$", "", name).lower()


def post_processor(template: Template, first: tuple[str, int], last: tuple[str, int]) -> Part:
    """`first` and `last` are `[CLS]` and `[SEP]`, each with its id."""
    if template.cls_last:

        def sequence(*parts: tuple[str, int]) -> list[Part]:
            kinds = {"A": "Sequence", "B": "Sequence"}
            return [{kinds.get(n, "SpecialToken"): {"id": n, "type_id": s}} for n, s in parts]

        a, b, end = [("A", 0), (last[0], 0)], [("B", 1), (last[0], 1)], (first[0], 2)
        tokens = {name: {"id": name, "ids": [i], "tokens": [name]} for name, i in (first, last)}
        forms = {"single": sequence(*a, end), "pair": sequence(*a, *b, end)}
        return _part("TemplateProcessing", **forms, special_tokens=tokens)
    if template.separators == 2:
        flags = {"trim_offsets": True, "add_prefix_space": False}
        return _part("RobertaProcessing", cls=list(first), sep=list(last), **flags)
    return _part("BertProcessing", cls=list(first), sep=list(last))


def model_type(model: Mapping[str, Any]) -> str:
    """Older files do not say."""
    guess = "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    return model.get("type") or ("BPE" if "merges" in model else guess)


def model_and_table(content: Part, unknown: str) -> tuple[Part, list[Part]]:
    """All that a class takes from a `tokenizer.json`: its pieces, and any table of replacements."""
    model, normalizer = content["model"], content.get("normalizer") or {}
    match model_type(model):
        case "WordPiece":
            settings = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
            return _part("WordPiece", vocab=model["vocab"], unk_token=unknown, **settings), []
        case "BPE":
            pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
            return _part("BPE", vocab=model["vocab"], merges=pairs), []
    steps = normalizer.get("normalizers", [normalizer])
    table = [step for step in steps if step.get("precompiled_charsmap")][:1]
    return _part("Unigram", vocab=model["vocab"], unk_id=model["unk_id"]), table


def read_own_file(path: str, kind: TokenizerClass, unknown: str) -> Part:
    """A class's older file of pieces, as the content of a `tokenizer.json`."""
    if kind.model_type == "WordPiece":
        return {"model": {"vocab": {token: index for index, token in enumerate(read_tokens(path))}}}
    if kind.model_type == "BPE":
        ids = text_files.read_json_object(path)
        merges = _read_merges(os.path.join(os.path.dirname(path), "merges.txt"), len(ids))
        return {"model": {"vocab": ids, "merges": merges}}
    return _read_sentencepiece(path, kind, unknown)


def _read_merges(path: str, pieces: int) -> list[list[str]]:
    merges = []
    for number, line in enumerate(text_files.read_lines(path, utf_only=True), start=1):
        if (pair := line.split()) and not line.startswith("#version"):
            if len(pair) == 3 and pair[2].isdigit():  # XLM's lines end in a count
                pair.pop()
            if len(pair) != 2:
                raise BertError(f"{path}, line {number}: expected two pieces. Download it again.")
            merges.append(pair)
    if 2 * len(merges) < pieces - _UNMERGED_PIECES:
        log.warning(f"{path} has {len(merges):,} merges for {pieces:,} pieces. Is it cut short?")
    return merges


def _read_sentencepiece(path: str, kind: TokenizerClass, unknown: str) -> Part:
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
    return {
        "model": _part("Unigram", vocab=pieces, unk_id=next(ids, model.trainer_spec.unk_id)),
        "normalizer": _part("Precompiled", precompiled_charsmap=replacements),
    }
