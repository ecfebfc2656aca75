"""The 2018 tokenizer, from Google's package, on Python 3.7."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bert import tokenization
from protocol import serve


def tokenize(workload: Any) -> tuple[Any, Callable[[Any], Any]]:
    tokenizer = tokenization.FullTokenizer(workload["vocab_file"])

    def encode(text: str) -> Any:
        return tokenizer.convert_tokens_to_ids(tokenizer.tokenize(text))

    return encode(workload["sample"]), lambda lines: list(map(encode, lines))


if __name__ == "__main__":
    serve({"tokenize": tokenize})
