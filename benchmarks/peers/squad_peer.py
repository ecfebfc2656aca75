"""Fine-tunes on SQuAD 1.1 with transformers, at the settings of `run_squad.py`, and scores it.

Run it in an environment that has torch and transformers:

  python -m benchmarks squad_peer train-v1.1.json dev-v1.1.json
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.peers import peer_training
from official_bert.tasks.question_answering import metrics as squad

MAX_SEQ_LENGTH, DOC_STRIDE, MAX_QUERY_LENGTH, MAX_ANSWER_LENGTH = 384, 128, 64, 30


class Window(NamedTuple):
    question: dict[str, Any]
    context: str
    ids: list[int]
    first: int  # the position of the first piece of context
    offsets: list[tuple[int, int]]  # of the pieces of context, in characters

    def answer_positions(self) -> tuple[int, int]:
        """`[CLS]` stands for an answer that is not wholly in the window."""
        answer = self.question["answers"][0]
        start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"].rstrip())
        inside = [i for i, (a, b) in enumerate(self.offsets) if a < end and b > start]
        if not inside or start < self.offsets[0][0] or end > self.offsets[-1][1]:
            return 0, 0
        return self.first + inside[0], self.first + inside[-1]

    def best_answer(self, starts: torch.Tensor, ends: torch.Tensor) -> tuple[float, str]:
        count = len(self.offsets)
        own = slice(self.first, self.first + count)
        allowed = torch.ones(count, count, dtype=torch.bool).triu().tril(MAX_ANSWER_LENGTH - 1)
        scores = (starts[own, None] + ends[None, own]).masked_fill(~allowed, -torch.inf)
        start, end = divmod(int(scores.argmax()), count)
        return float(scores.max()), self.context[self.offsets[start][0] : self.offsets[end][1]]


def read_windows(tokenizer: Any, path: str) -> Iterator[Window]:
    """Cut here, because transformers' `stride` is an overlap and ours is a step."""
    pieces_of = functools.partial(tokenizer, add_special_tokens=False, return_offsets_mapping=True)
    cls, sep = tokenizer.cls_token_id, tokenizer.sep_token_id
    for article in json.loads(Path(path).read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            context = pieces_of(paragraph["context"])
            for question in paragraph["qas"]:
                query = [cls, *pieces_of(question["question"]).input_ids[:MAX_QUERY_LENGTH], sep]
                room = MAX_SEQ_LENGTH - len(query) - 1
                for start in range(
                    0, max(len(context.input_ids) - room, 0) + DOC_STRIDE, DOC_STRIDE
                ):
                    part = slice(start, start + room)
                    ids = [*query, *context.input_ids[part], sep]
                    offsets = context.offset_mapping[part]
                    yield Window(question, paragraph["context"], ids, len(query), offsets)


def inputs_of(tokenizer: Any, windows: list[Window]) -> dict[str, Any]:
    rows = [
        {"input_ids": w.ids, "token_type_ids": [0] * w.first + [1] * (len(w.ids) - w.first)}
        for w in windows
    ]
    return dict(tokenizer.pad(rows, return_tensors="pt"))


def with_answers(tokenizer: Any, windows: list[Window]) -> dict[str, Any]:
    starts, ends = torch.tensor([window.answer_positions() for window in windows]).T
    return {**inputs_of(tokenizer, windows), "start_positions": starts, "end_positions": ends}


@torch.no_grad()
def predict(model: Any, tokenizer: Any, windows: list[Window]) -> dict[str, str]:
    windows = sorted(windows, key=lambda window: len(window.ids))
    best: dict[str, tuple[float, str]] = {}
    for first in range(0, len(windows), 32):
        batch = windows[first : first + 32]
        outputs = model(**inputs_of(tokenizer, batch))
        for window, *logits in zip(batch, outputs.start_logits, outputs.end_logits, strict=True):
            key, answer = window.question["id"], window.best_answer(*logits)
            best[key] = max(answer, best.get(key, answer))
    return {key: text for key, (_, text) in best.items()}


def main() -> None:
    options = peer_training.argument_parser(__doc__).parse_args()
    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.init_checkpoint)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(options.init_checkpoint)
    training = list(read_windows(tokenizer, options.train_file))
    dev = list(read_windows(tokenizer, options.eval_file))
    print(f"{len(training):,} training windows", flush=True)
    collate = functools.partial(with_answers, tokenizer)
    peer_training.train_on_examples(model, training, collate, options)
    truths = {w.question["id"]: [answer["text"] for answer in w.question["answers"]] for w in dev}
    for name, value in squad.score(truths, predict(model, tokenizer, dev)).items():
        print(f"{name} = {value:.2f}")


if __name__ == "__main__":
    main()
