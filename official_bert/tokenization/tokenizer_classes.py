"""What transformers' tokenizer classes do, as parts of a `tokenizer.json`.

A class takes only the pieces from a model's files. The rest comes from the class and from
`tokenizer_config.json`, whatever the model's own `tokenizer.json` says.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from official_bert.tokenization.base import PairLayout
from official_bert.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK

Part = dict[str, Any]
Settings = Mapping[str, Any]
ScoredPieces = list[list[Any]]  # [piece, log-probability]

BERT_ROLES = {role: role for role in (UNK, SEP, PAD, CLS, MASK)}
ROBERTA_ROLES = {CLS: "<s>", SEP: "</s>", UNK: "<unk>", PAD: "<pad>", MASK: "<mask>"}
_ROBERTA_PAIR = PairLayout(separators=2, second_segment=0)


class Steps(NamedTuple):
    normalizers: list[Part]
    pre_tokenizers: list[Part]
    decoder: Part


class TokenizerClass(NamedTuple):
    model_type: str  # of the `tokenizers` library
    own_file: str  # has the pieces if there is no tokenizer.json
    roles: Mapping[str, str]
    pair: PairLayout
    # Takes the settings, and SentencePiece's table of replacements as a list of no or one part.
    steps: Callable[[Settings, list[Part]], Steps]
    # From the pieces of a SentencePiece file to those of the model.
    renumber: Callable[[ScoredPieces], ScoredPieces] = list


def _part(kind: str, **settings: Any) -> Part:
    return {"type": kind, **settings}


def _replace(old: str, new: str, kind: str = "String") -> Part:
    return _part("Replace", pattern={kind: old}, content=new)


def _metaspace(settings: Settings, otherwise: str = "never") -> Part:
    scheme = "always" if settings.get("add_prefix_space", True) else otherwise
    return _part("Metaspace", replacement="▁", prepend_scheme=scheme, split=True)


def _bert(settings: Settings, table: list[Part]) -> Steps:
    normalizer = _part(
        "BertNormalizer",
        clean_text=True,
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings["do_lower_case"],
    )
    decoder = _part("WordPiece", prefix="##", cleanup=True)
    return Steps([normalizer], [_part("BertPreTokenizer")], decoder)


def _roberta(settings: Settings, table: list[Part]) -> Steps:
    spaced = settings.get("add_prefix_space", False)
    byte_level = _part("ByteLevel", add_prefix_space=spaced, trim_offsets=True, use_regex=True)
    return Steps([], [byte_level], byte_level)


def _xlm_roberta(settings: Settings, table: list[Part]) -> Steps:
    return Steps(table, [_part("WhitespaceSplit"), _metaspace(settings)], _metaspace(settings))


def _albert(settings: Settings, table: list[Part]) -> Steps:
    normalizers = [_replace("``", '"'), _replace("''", '"')]
    if not settings.get("keep_accents"):
        normalizers += [_part("NFKD"), _part("StripAccents")]
    if settings.get("do_lower_case", True):
        normalizers.append(_part("Lowercase"))
    return _xlm_roberta(settings, normalizers + table)


def _deberta(settings: Settings, table: list[Part]) -> Steps:
    strip = _part("Strip", strip_left=False, strip_right=True)
    lower = [_part("Lowercase")] if settings.get("do_lower_case") else []
    if table:
        normalizers = [*lower, *table, strip, _replace(" {2,}", " ", "Regex")]
    else:
        normalizers = [*lower, _replace(r"\s{2,}|[\n\r\t]", " ", "Regex"), _part("NFC"), strip]
    marks = [_part("Punctuation", behavior="Isolated")] if settings.get("split_by_punct") else []
    metaspace = _metaspace(settings, otherwise="first")
    return Steps(normalizers, [*marks, metaspace], metaspace)


def _unscored(*tokens: str) -> ScoredPieces:
    return [[token, 0.0] for token in tokens]


def _as_in_xlm_roberta(pieces: ScoredPieces) -> ScoredPieces:
    return [*_unscored("<s>", "<pad>", "</s>", "<unk>"), *pieces[3:], *_unscored("<mask>")]


def _as_in_camembert(pieces: ScoredPieces) -> ScoredPieces:
    first = _unscored("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>")
    return [*first, ["<unk>NOTUSED", -100.0], *pieces[1:], *_unscored("<mask>")]


BERT = TokenizerClass("WordPiece", "vocab.txt", BERT_ROLES, PairLayout(), _bert)
_XLM_ROBERTA = TokenizerClass(
    "Unigram",
    "sentencepiece.bpe.model",
    ROBERTA_ROLES,
    _ROBERTA_PAIR,
    _xlm_roberta,
    _as_in_xlm_roberta,
)
_ALBERT_ROLES = {**BERT_ROLES, UNK: "<unk>", PAD: "<pad>"}

# By the class's name or the config's model_type, in lower case and without "-" and "Tokenizer".
CLASSES = {
    "bert": BERT,
    "distilbert": BERT,
    "electra": BERT,
    "roberta": TokenizerClass("BPE", "vocab.json", ROBERTA_ROLES, _ROBERTA_PAIR, _roberta),
    "xlmroberta": _XLM_ROBERTA,
    "camembert": _XLM_ROBERTA._replace(renumber=_as_in_camembert),
    "albert": TokenizerClass("Unigram", "spiece.model", _ALBERT_ROLES, PairLayout(), _albert),
    "debertav2": TokenizerClass("Unigram", "spm.model", BERT_ROLES, PairLayout(), _deberta),
}
# These follow tokenizer.json in everything.
GENERIC_CLASSES = ("pretrained", "sbackend", "modernbert")


def class_key(name: str) -> str:
    return name.removesuffix("Fast").replace("Tokenizer", "").replace("-", "").lower()


def post_processor(pair: PairLayout, first: tuple[str, int], last: tuple[str, int]) -> Part:
    """`first` and `last` are `[CLS]` and `[SEP]`, each with its id."""
    if pair.separators == 2:
        flags = {"trim_offsets": True, "add_prefix_space": False}
        return _part("RobertaProcessing", cls=list(first), sep=list(last), **flags)
    return _part("BertProcessing", cls=list(first), sep=list(last))
