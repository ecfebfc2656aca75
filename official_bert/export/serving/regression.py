"""A regressor gives `score` [B]."""

from official_bert.export.serving import whole_text
from official_bert.export.serving.served import Served, Signatures


def signatures(served: Served) -> Signatures:
    return whole_text.signatures(served, 1, lambda logits: {"score": logits[:, 0]})
