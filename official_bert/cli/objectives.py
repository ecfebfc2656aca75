"""The flag `--objective`, and the records that it asks for."""

import dataclasses
import logging
import math

from official_bert import cli
from official_bert.corpus import objectives, options
from official_bert.corpus.objectives import OBJECTIVES, Objective, RecordKind
from official_bert.errors import BertError

log = logging.getLogger(__name__)


def define_objective_flag(flags: cli.FlagSet, more_help: str) -> None:
    flags.choice(
        "objective",
        objectives.BERT.name,
        list(OBJECTIVES),
        "bert; roberta (fresh masks, no pairs); albert (sentence order, n-grams); spanbert (spans "
        "and their boundaries); electra (replaced tokens); or the BERT paper's ablations, "
        f"no_next_sentence and left_to_right. {more_help}",
    )


def adapt_record_options(flags: cli.Flags, bert: options.RecordOptions) -> options.RecordOptions:
    """The options that the flags give for BERT, with the objective's own defaults."""
    objective = OBJECTIVES[flags.objective]
    if objective.records == RecordKind.MASKED:
        return bert
    refuse_crowded_spans(objective, bert.masked_lm_prob)
    needed = math.ceil(round(bert.max_seq_length * bert.masked_lm_prob, 6))
    most = cli.given(flags, "max_predictions_per_seq", max(needed, bert.max_predictions_per_seq))
    own = dataclasses.replace(bert, kind=objective.records, max_predictions_per_seq=most)
    if not objective.crosses_documents and own.pack_documents == options.AUTO:
        own = dataclasses.replace(own, pack_documents=options.NEVER)
    if objective.records == RecordKind.ORDERED_PAIRS:
        if own.masked_lm_only or own.pack_documents == options.ALWAYS:
            flag = "--masked_lm_only" if own.masked_lm_only else "--pack_documents=always"
            raise BertError(
                f"--objective={objective.name} orders two texts of one document. Drop {flag}."
            )
        return own
    if cli.given(flags, "dupe_factor", 1) > 1:
        log.warning(
            "Ignoring --dupe_factor: masks are drawn in training, so each text is kept once."
        )
    short = cli.given(flags, "short_seq_prob", 0.0)
    return dataclasses.replace(own, masked_lm_only=True, dupe_factor=1, short_seq_prob=short)


def refuse_crowded_spans(objective: Objective, masked_lm_prob: float) -> None:
    spans = objective.masking and objective.masking.span_odds
    if spans and masked_lm_prob > objectives.MAX_SPAN_SHARE:
        raise BertError(
            f"--objective={objective.name} keeps its spans apart, so it cannot mask "
            f"{masked_lm_prob:.0%}. Make records with --masked_lm_prob="
            f"{objectives.MAX_SPAN_SHARE} or less."
        )
