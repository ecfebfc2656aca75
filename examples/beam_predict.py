"""Bulk prediction on Apache Beam: a text on each line in, JSON Lines out.

  python examples/beam_predict.py MODEL 'texts/*.txt' predictions/part

Other flags go to Beam. It needs `pip install '.[beam]'`, on the workers too.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.shared import Shared

import official_bert


class Predict(beam.DoFn):
    """Only the model's name is sent to the workers. Each process loads it once, for all threads."""

    def __init__(self, name: str) -> None:
        self._name, self._shared = name, Shared()

    def setup(self) -> None:
        self._model: Any = self._shared.acquire(lambda: official_bert.load(self._name))

    def process(self, texts: list[str]) -> Iterator[str]:
        for text, answer in zip(texts, self._model(texts), strict=True):
            yield json.dumps({"text": text, "answer": answer}, default=list_of)


def list_of(vector: Any) -> list[float]:
    """An encoder answers with an array."""
    return vector.tolist()


def main(name: str, texts: str, output: str, *beam_flags: str) -> None:
    # Left to itself, Beam would download a runner. This one is in its package.
    options = PipelineOptions(["--runner=FnApiRunner", *beam_flags])
    with beam.Pipeline(options=options) as pipeline:
        (
            pipeline
            | beam.io.ReadFromText(texts)
            | beam.Filter(str.strip)
            | beam.BatchElements(min_batch_size=256, max_batch_size=1024)
            | beam.ParDo(Predict(name))
            | beam.io.WriteToText(output, file_name_suffix=".jsonl")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
