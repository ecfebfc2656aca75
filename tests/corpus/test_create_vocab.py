"""Learning and extending vocabularies, and training with the result."""

import json
import os
import random
import subprocess
import sys

import pytest

from official_bert.corpus import reading
from official_bert.corpus import vocabulary_learning as word_counts
from official_bert.corpus.options import Corpus
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.vocabulary import Vocabulary
from tests import support
from tests.support import MINI_BERT

BASE = Vocabulary.from_file(str(MINI_BERT / "vocab.txt"))


@pytest.fixture
def paths(tmp_path):
    """Made-up words that share stems and endings, among a few very common ones."""
    rng = random.Random(0)
    stems = ["".join(rng.choices("bdklmnprst", k=2)) + rng.choice(["ol", "an"]) for _ in range(150)]

    def sentence():
        words = [rng.choice(stems) + rng.choice(["ase", "itis", "ogen", ""]) for _ in range(4)]
        return f"The {' '.join(words)} binds Phosphatase in Zürich 北."

    documents = ["\n".join(sentence() for _ in range(6)) for _ in range(40)]
    (tmp_path / "corpus.txt").write_text("\n\n".join(documents))
    return {"input_file": tmp_path / "corpus.txt", "output_file": tmp_path / "new.txt"}


def created(paths, **flags):
    support.run("create_vocab", **paths, **flags)
    return Vocabulary.from_file(str(paths["output_file"]))


def pretrain(paths, *arguments, **flags):
    folder, vocab_file = paths["output_file"].parent, paths["output_file"]
    records = {"input_file": paths["input_file"], "output_file": folder / "records"}
    support.run("create_pretraining_data", **records, vocab_file=vocab_file, max_seq_length=32)
    flags |= {"input_file": folder / "records", "vocab_file": vocab_file, "num_train_steps": 1}
    support.run("run_pretraining", "--do_train", *arguments, output_dir=folder / "model", **flags)
    return folder / "model"


def test_a_new_vocabulary_has_the_size_asked_for_and_covers_the_corpus(paths):
    vocabulary = created(paths, vocab_size=250)
    assert len(vocabulary) == len(vocabulary.ids) == 250
    assert vocabulary.tokens[:5] == ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
    assert {"phosphatase", "zurich", "北", "##itis"} <= set(vocabulary.tokens)
    assert vocabulary.looks_uncased()
    text = paths["input_file"].read_text() + " Unseen quiz: 42?"
    assert "[UNK]" not in FullTokenizer(vocabulary).tokenize(text)


def test_a_cased_vocabulary_is_recognised_as_one(paths):
    vocabulary = created(paths, vocab_size=300, do_lower_case=False)
    assert {"Phosphatase", "Zürich"} <= set(vocabulary.tokens)
    assert vocabulary.looks_uncased() is False


def test_a_small_corpus_says_that_it_fell_short(paths):
    result = support.run("create_vocab", **paths)
    entries = len(paths["output_file"].read_text().splitlines())
    assert f"only {entries:,} entries, not 30,000" in result.err


@pytest.mark.slow
def test_another_process_learns_the_same_pieces(paths):
    flags = {"vocab_file": MINI_BERT / "vocab.txt", "num_new_pieces": 60}
    expected = created(paths, **flags)
    paths["output_file"].unlink()
    command = [sys.executable, support.ROOT / "create_vocab.py", "--num_workers=2"]
    command += [f"--{name}={value}" for name, value in (paths | flags).items()]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert Vocabulary.from_file(str(paths["output_file"])) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_an_extension_keeps_the_ids_shortens_the_text_and_trains(paths):
    vocabulary = created(paths, init_checkpoint=MINI_BERT, num_new_pieces=20)
    added = vocabulary.tokens[len(BASE) :]
    assert vocabulary.tokens[: len(BASE)] == BASE.tokens
    assert len(set(added) - set(BASE.tokens)) == len(added) == 20 and added[0] == "phosphatase"
    before, after = (
        FullTokenizer(v).tokenize(paths["input_file"].read_text()) for v in (BASE, vocabulary)
    )
    assert len(after) < 0.7 * len(before) and set(added) <= set(after) and "[UNK]" not in after

    model = pretrain(paths, "--grow_embeddings", init_checkpoint=MINI_BERT)
    assert json.loads((model / "bert_config.json").read_text())["vocab_size"] == len(BASE) + 20
    assert Vocabulary.from_file(str(model / "vocab.txt")) == vocabulary


def test_counting_forgets_rare_words_to_bound_its_memory(paths, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(word_counts, "MAX_DISTINCT_WORDS", 50)
    counts = word_counts.count_words(Corpus((str(paths["input_file"]),)), True, 1)
    assert len(counts) <= 50 and counts["phosphatase"] == 240


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("\n\u200b\n", {}, "holds no text"),
        ("the the", {"vocab_file": BASE.path}, "already fits"),
        ("a", {"vocab_file": BASE.path, "vocab_size": 2000}, "--num_new_pieces"),
        ("a", {"vocab_file": BASE.path, "do_lower_case": False}, "is uncased"),
        ("a", {"num_new_pieces": 5}, "needs a vocabulary to extend"),
    ],
)
def test_refusals(paths, text, flags, cause):
    paths["input_file"].write_text(text)
    assert cause in support.refusal("create_vocab", **paths, **flags)
    assert not paths["output_file"].exists()


def test_the_vocabulary_being_extended_is_not_overwritten(paths):
    BASE.save(str(paths["output_file"]))
    message = support.refusal("create_vocab", **paths, vocab_file=paths["output_file"])
    assert "both an input and an output" in message
