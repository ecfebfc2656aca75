"""The lines of `test_results.tsv` and of a GLUE submission."""

from collections.abc import Iterator, Sequence

import numpy as np

_STS_RANGE = (0, 5)


def result_lines(outputs: np.ndarray) -> Iterator[str]:
    """Probabilities in label order, or a regressor's one score."""
    for row in outputs:
        yield "\t".join(map(str, row))


def submission_lines(logits: np.ndarray, labels: Sequence[str] | None) -> Iterator[str]:
    yield "index\tprediction"
    for index, row in enumerate(logits):
        guess = labels[row.argmax()] if labels else f"{np.clip(row[0], *_STS_RANGE):.3f}"
        yield f"{index}\t{guess}"
