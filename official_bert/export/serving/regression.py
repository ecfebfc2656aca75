"""A regressor gives `score` [B]."""

from official_bert.export.signatures import Served, Signatures
from official_bert.tasks.classification.serving import _signatures


def signatures(served: Served) -> Signatures:
    return _signatures(served, 1, lambda logits: {"score": logits[:, 0]})
