"""From a pretraining objective to its task, and to the names of its scores."""

from collections.abc import Mapping

from official_bert.corpus import objectives
from official_bert.corpus.objectives import Objective
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.pretraining.electra import ReplacedTokenDetection
from official_bert.tasks.pretraining.head import Pretraining
from official_bert.tasks.pretraining.records import RecordShape
from official_bert.tasks.pretraining.spanbert import SpanPretraining

# These train BERT's heads on other targets.
_RENAMED = {
    objectives.ALBERT: ("next_sentence", "sentence_order"),
    objectives.LEFT_TO_RIGHT: ("masked_lm", "next_token"),
}


def make_task(
    bert: BertModel, objective: Objective, shape: RecordShape, generator_size: float
) -> Network:
    length = shape.max_seq_length
    if objective is objectives.ELECTRA:
        return ReplacedTokenDetection(bert, length, generator_size)
    if objective is objectives.SPANBERT:
        return SpanPretraining(bert, length)
    return Pretraining(bert, length, objective.pair_loss and shape.has_next_sentence)


def fills_masks(objective: Objective) -> bool:
    """Whether the model that it leaves can."""
    return objective not in (objectives.ELECTRA, objectives.LEFT_TO_RIGHT)


def named_scores(objective: Objective, scores: Mapping[str, float]) -> dict[str, float]:
    head, target = _RENAMED.get(objective, ("", ""))
    return {name.replace(head, target): value for name, value in scores.items()}
