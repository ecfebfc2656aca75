"""Small made-up inputs, in words that `fixtures/mini_bert` has whole."""

import dataclasses
import json
import random

import numpy as np
import pytest
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.records import write_records
from official_bert.checkpoints.source import open_model
from official_bert.modeling import BertModel
from tests.support import MINI_BERT

MINI = open_model(MINI_BERT)
WORDS = [w for w in MINI.vocabulary.tokens if w.isalpha() and w.isascii() and len(w) > 3][:60]

frees_graphs = pytest.mark.skipif(
    tf.__version__.startswith("2.20."), reason="2.20's tf.custom_gradient keeps every graph alive"
)


def mini_bert(recompute=False, **changes):
    """An encoder of the mini model's sizes, with new weights."""
    return BertModel(dataclasses.replace(MINI.config, **changes), recompute_activations=recompute)


def write_config(path, **changes):
    content = json.loads((MINI_BERT / "bert_config.json").read_text())
    path.write_text(json.dumps({**content, **changes}))
    return path


def write_sst2(folder, count=64, seed=0):
    """The label says which of two words the sentence has."""
    folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(seed)
    for name in ("train", "dev"):
        lines = ["sentence\tlabel"]
        for index in range(count):
            words = [WORDS[index % 2], *draw.choices(WORDS[2:], k=draw.randint(1, 8))]
            lines.append(f"{' '.join(draw.sample(words, len(words)))}\t{index % 2}")
        (folder / f"{name}.tsv").write_text("\n".join(lines) + "\n")
    return folder


def question(key, context, answer=None, text="what", **fields):
    answers = [{"text": answer, "answer_start": context.index(answer)}] if answer else []
    return {
        "context": context,
        "qas": [{"id": key, "question": text, "answers": answers, **fields}],
    }


def write_squad(path, paragraphs):
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


def marked_questions(count, seed=0, length=12):
    """The answer is always the same word, somewhere in the context."""
    draw, paragraphs = random.Random(seed), []
    for index in range(count):
        words = [w for w in draw.choices(WORDS[1:], k=length) if WORDS[0] not in w]
        words.insert(draw.randint(0, len(words)), WORDS[0])
        paragraphs.append(question(f"q{index}", " ".join(words), WORDS[0]))
    return paragraphs


def random_examples(count, longest=24, seed=0):
    """Sequences of mixed lengths, with the targets of every task."""
    draw = np.random.default_rng(seed)
    lengths = draw.integers(4, longest + 1, count)
    mask = np.arange(longest) < lengths[:, None]
    positions = np.sort(draw.integers(1, lengths[:, None], (count, 3)), axis=1)
    targets = {
        "labels": draw.integers(0, 2, count),
        "start_positions": positions[:, 0],
        "end_positions": positions[:, 2],
        "masked_lm_positions": positions,
        "masked_lm_ids": draw.integers(0, 20, (count, 3)),
        "next_sentence_labels": draw.integers(0, 2, count),
    }
    targets = {name: values.astype(np.int32) for name, values in targets.items()}
    targets["masked_lm_weights"] = np.float32(np.arange(3) < draw.integers(1, 4, (count, 1)))
    segments = np.arange(longest) >= lengths[:, None] // 2
    return Examples.from_padded(draw.integers(0, 1500, mask.shape), mask, segments, targets)


def write_pretraining_records(path, count=40, length=24, next_sentence=True):
    examples = random_examples(count, length)
    names = [name for name in examples.targets if name.startswith("masked_lm")]
    names += ["next_sentence_labels"] * next_sentence
    write_records(str(path), examples, length, {name: examples.targets[name] for name in names})
    return path
