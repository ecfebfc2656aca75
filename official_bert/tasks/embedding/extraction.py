"""The input and output files of `extract_features.py`."""

import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from official_bert.batching.windows import TextPair
from official_bert.io import files, text_files

_PAIR_SEPARATOR = " ||| "


def read_texts(path: str) -> Iterator[TextPair]:
    """A text a line, or a pair parted by the last ` ||| `. An empty line is an empty text."""
    for line in text_files.read_lines(path):
        first, separator, second = line.strip().rpartition(_PAIR_SEPARATOR)
        yield (first, second) if separator else (second, None)


def feature_line(
    index: int, tokens: Sequence[str], layers: Sequence[int], states: np.ndarray
) -> str:
    """`states` is [tokens, layers, hidden]."""
    features = [
        {
            "token": token,
            "layers": [{"index": i, "values": v} for i, v in zip(layers, vectors, strict=True)],
        }
        for token, vectors in zip(tokens, states.astype(np.float64).round(6).tolist(), strict=True)
    ]
    return json.dumps({"linex_index": index, "features": features})  # the 2018 spelling


def write_vectors(path: str, chunks: Iterable[np.ndarray], size: int) -> None:
    """Streams [N, size] chunks into one float32 `.npy` file, which appears whole or not at all."""
    with files.replacing(path) as scratch:
        if not files.is_url(path):
            return _write_npy(scratch, chunks, size)
        # An object store cannot go back to the header.
        with tempfile.TemporaryDirectory() as folder:
            _write_npy(local := os.path.join(folder, "vectors.npy"), chunks, size)
            files.upload(local, scratch)


def _write_npy(path: str, chunks: Iterable[np.ndarray], size: int) -> None:
    def header(rows: int) -> bytes:  # NumPy pads it to one length for any number of rows
        fields = {"descr": "<f4", "fortran_order": False, "shape": (rows, size)}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), fields)
        return buffer.getvalue()

    with open(path, "wb") as stream:
        stream.write(header(rows := 0))
        for chunk in chunks:
            stream.write(chunk.astype("<f4").tobytes())
            rows += len(chunk)
        stream.seek(0)
        stream.write(header(rows))
