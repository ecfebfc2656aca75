"""The registry of families, by transformers' model_type. Loading and exporting both use it."""

from official_bert.errors import BertError
from official_bert.modeling.families import (
    albert,
    bert,
    bigbird,
    convbert,
    deberta,
    deberta_v1,
    distilbert,
    electra,
    longformer,
    mobilebert,
    modernbert,
    mpnet,
    roberta,
    xlm,
    xlnet,
)
from official_bert.modeling.families.family import Family

FAMILIES = {
    family.model_type: family
    for family in (
        bert.BERT,
        roberta.ROBERTA,
        roberta.XLM_ROBERTA,
        roberta.CAMEMBERT,
        distilbert.DISTILBERT,
        albert.ALBERT,
        electra.ELECTRA,
        deberta.DEBERTA,
        modernbert.MODERNBERT,
        mpnet.MPNET,
        deberta_v1.DEBERTA_V1,
        mobilebert.MOBILEBERT,
        convbert.CONVBERT,
        longformer.LONGFORMER,
        bigbird.BIGBIRD,
        xlm.XLM,
        xlnet.XLNET,
    )
}


def find_family(model_type: object, key: str = "model_type") -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise BertError(
            f"{key} is {model_type!r}, which is not supported. "
            f"Use a model of one of these types: {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]
