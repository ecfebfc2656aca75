"""What the scripts that fine-tune with transformers share: our flags and optimizer settings."""

import argparse
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
import transformers

_BETAS, _EPSILON, _WEIGHT_DECAY = (0.9, 0.999), 1e-6, 0.01


def argument_parser(
    description: str | None, learning_rate: float = 5e-5
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("train_file")
    parser.add_argument("eval_file")
    parser.add_argument("--init_checkpoint", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--learning_rate", type=float, default=learning_rate)
    parser.add_argument("--num_train_epochs", type=float, default=3)
    parser.add_argument("--train_batch_size", type=int, default=32)
    parser.add_argument("--seed", type=int, default=12345)
    parser.add_argument(
        "--no_bias_correction",
        action="store_true",
        help="take the 2018 optimizer's steps, as we do",
    )
    return parser


def train_on_examples(
    model: Any, examples: list[Any], collate: Any, options: argparse.Namespace
) -> None:
    """In full batches that run on from one shuffled epoch into the next, as ours do."""
    size = options.train_batch_size

    def batches() -> Iterator[Mapping[str, Any]]:
        waiting: list[Any] = []
        while True:
            if len(waiting) < size:
                waiting += random.sample(examples, len(examples))
            batch, waiting = waiting[:size], waiting[size:]
            yield collate(batch)

    train(model, batches(), int(len(examples) / size * options.num_train_epochs), options)


def train(
    model: Any, batches: Iterable[Mapping[str, Any]], steps: int, options: argparse.Namespace
) -> None:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, options.learning_rate, _BETAS, _EPSILON, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    for step, batch in enumerate(itertools.islice(batches, steps), start=1):
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if options.no_bias_correction:
            _cancel_bias_correction(optimizer, step)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()


def _cancel_bias_correction(optimizer: Any, step: int) -> None:
    """For one step: the schedule sets the rate afresh after it."""
    first, second = 1 - _BETAS[0] ** step, math.sqrt(1 - _BETAS[1] ** step)
    for group in optimizer.param_groups:
        group["lr"] *= first / second
        group["eps"] = _EPSILON / second
        if group["weight_decay"]:
            group["weight_decay"] = _WEIGHT_DECAY * second / first
