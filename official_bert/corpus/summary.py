"""Summarizes the records, and warns of corpora and settings that would waste a training run."""

import collections
import math

from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import ALWAYS, RecordOptions
from official_bert.corpus.store import HELD_OUT, TRAINING
from official_bert.errors import log

_UNKNOWN_FRACTION_TO_WARN = 0.05
_RANDOM_NEXT_FRACTION_TO_WARN = 0.7


def warn_of_settings(options: RecordOptions) -> None:
    wanted = options.max_seq_length * options.masked_lm_prob
    most = options.max_predictions_per_seq
    if most < round(wanted):
        log.warning(
            f"--max_predictions_per_seq={most} masks {most / options.max_seq_length:.0%} of a full "
            f"record, not {options.masked_lm_prob:.0%}. "
            f"Use --max_predictions_per_seq={math.ceil(round(wanted, 6))}."
        )


def warn_of_corpus(counts: collections.Counter[str], options: RecordOptions) -> None:
    """Called before the records are made, while it is cheap to stop."""
    unknown = counts["unknown"] / (counts[f"{TRAINING}.tokens"] + counts[f"{HELD_OUT}.tokens"])
    if unknown > _UNKNOWN_FRACTION_TO_WARN:
        log.warning(
            f"{unknown:.0%} of the tokens are [UNK]. Use a vocabulary for this text's language, "
            "such as that of google-bert/bert-base-multilingual-cased, or make one with "
            "create_vocab.py."
        )
    if options.masked_lm_only:
        return
    if options.kind == RecordKind.ORDERED_PAIRS:
        if _mostly_single_sentences(counts):
            log.warning(
                "Most documents are one sentence, so the order to predict is that of its two "
                "parts. A blank line ends a document: remove those between sentences."
            )
        return
    if counts[f"{TRAINING}.documents"] == 1:
        log.warning(
            "The corpus is one document, so a random next sentence comes from the same one. Put a "
            "blank line after each document, or give --input_format=documents if each line is "
            "one, or use --masked_lm_only."
        )
    elif _mostly_single_sentences(counts):
        log.warning(
            "Most documents are one sentence, which has no true next sentence. A blank line ends "
            "a document: remove those between sentences, or use --masked_lm_only."
        )
    if counts[f"{HELD_OUT}.documents"] == 1:
        log.warning(
            "One document is held out, so its random next sentences come from itself. "
            "Raise --held_out_fraction."
        )


def _mostly_single_sentences(counts: collections.Counter[str]) -> bool:
    return 2 * counts["single_sentence_documents"] > counts[f"{TRAINING}.documents"]


def report(
    counts: collections.Counter[str], options: RecordOptions, packed: bool, names: list[str]
) -> None:
    """`names` are the files that were written."""
    lines = []
    for split, title in ((TRAINING, "Training"), (HELD_OUT, "Held out")):
        own = collections.Counter(
            {key.partition(".")[2]: n for key, n in counts.items() if key.startswith(f"{split}.")}
        )
        if own["records"]:
            lines += [f"{title}:", *(f"  {k:<15}{v}" for k, v in _figures(own, options).items())]
    if counts["over_long"]:
        lines.append(f"Split {counts['over_long']:,} lines or sentences too long for a record.")
    if packed:
        lines.append("Packed several documents into a record where they fit.")
    lines.append("Wrote " + ", ".join(names if len(names) <= 4 else [names[0], "...", *names[-2:]]))
    log.info("\n".join(lines))

    if options.kind == RecordKind.ORDERED_PAIRS:  # never packed, and balanced by design
        return
    records = counts[f"{TRAINING}.records"]
    if not packed and 2 * counts[f"{TRAINING}.record_tokens"] < records * options.max_seq_length:
        log.warning(
            "The records are mostly padding. "
            f"Give --pack_documents={ALWAYS}, or a lower --max_seq_length."
        )
    unbalanced = counts[f"{TRAINING}.random_next"] > _RANDOM_NEXT_FRACTION_TO_WARN * records
    if unbalanced and not _mostly_single_sentences(counts):
        log.warning(
            "Most next sentences are random, because few records hold two sentences of one "
            "document. Raise --max_seq_length, or use --masked_lm_only."
        )


def _figures(own: collections.Counter[str], options: RecordOptions) -> dict[str, str]:
    records, tokens, predictions = own["records"], own["record_tokens"], own["predictions"]
    masked, unchanged = (own[key] / max(1, predictions) for key in ("masked", "unchanged"))
    replaced = (predictions - own["masked"] - own["unchanged"]) / max(1, predictions)
    of_all = f" of {own['plans']:,}" if records < own["plans"] else ""
    figures = {
        "documents": f"{own['documents']:,}",
        "sentences": f"{own['sentences']:,}",
        "tokens": f"{own['tokens']:,}",
        "records": f"{records:,}{of_all}",
        "padding": f"{1 - tokens / (records * options.max_seq_length):.1%}",
        "predicted": f"{predictions / tokens:.1%} of tokens: {masked:.1%} [MASK], "
        f"{replaced:.1%} random, {unchanged:.1%} unchanged",
    }
    if options.kind != RecordKind.MASKED:
        figures["predicted"] = f"{options.masked_lm_prob:.1%} of tokens, chosen again in training"
    if not options.masked_lm_only:
        trimmed = own["trimmed"] / (own["trimmed"] + own["planned_tokens"])
        ordered = options.kind == RecordKind.ORDERED_PAIRS
        title, label = ("order", "swapped") if ordered else ("next sentence", "random")
        figures[title] = f"{own['random_next'] / records:.1%} {label}"
        figures["trimmed"] = f"{trimmed:.1%} of the tokens gathered, to fit pairs into records"
    return figures
