"""A corpus in which every token tells where it came from, and a fast reader of its records."""

import random

import numpy as np
import tensorflow as tf

from official_bert.tasks.pretraining.records import common_shape
from tests import support

SCRIPT = "create_pretraining_data"
WORDS = 9000
# The word w7 has id 7. As in the reference vocabulary, the special tokens are not at the start.
TOKENS = [*(f"w{number}" for number in range(WORDS)), "##x", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SUFFIX, UNK, CLS, SEP, MASK = range(WORDS, WORDS + 5)


class Numbered:
    """The words w1, w2, ... in order, cut into sentences and documents."""

    def __init__(self, folder, documents=30, sentences=(3, 20), words=(3, 14)):
        rng, lines = random.Random(0), []
        self.document_of, self.sentence_starts = [None], set()
        for document in range(documents):
            for _ in range(rng.randint(*sentences)):
                first, length = len(self.document_of), rng.randint(*words)
                self.sentence_starts.add(first)
                self.document_of += [document] * length
                lines.append(" ".join(f"w{n}" for n in range(first, first + length)))
            lines.append("")
        self.ids = list(range(1, len(self.document_of)))
        assert self.ids[-1] < WORDS
        self.folder, self.path, self.output = folder, folder / "corpus.txt", folder / "out" / "r"
        self.path.write_text("\n".join(lines))
        (folder / "vocab.txt").write_text("\n".join(TOKENS))

    def flags(self, **changes):
        return {
            "input_file": self.path,
            "vocab_file": self.folder / "vocab.txt",
            "output_file": self.output,
            "dupe_factor": 2,
            **changes,
        }

    def run(self, **changes):
        return support.run(SCRIPT, **self.flags(**changes))

    def refusal(self, **changes):
        return support.refusal(SCRIPT, **self.flags(**changes))

    def records(self, **changes):
        self.run(**changes)
        return read_arrays(self.output)

    def content(self, **changes):
        self.run(**changes)
        return self.output.read_bytes()


def read_arrays(path):
    """{feature: [records, size]}, and the ids before masking as "original"."""
    records = next(iter(tf.data.TFRecordDataset(str(path)).batch(1 << 20)))
    parsed = tf.io.parse_example(records, common_shape([str(path)]).features())
    arrays = {name: values.numpy() for name, values in parsed.items()}
    rows, slots = np.nonzero(arrays["masked_lm_weights"])
    places = rows, arrays["masked_lm_positions"][rows, slots]
    arrays["original"] = arrays["input_ids"].copy()
    arrays["original"][places] = arrays["masked_lm_ids"][rows, slots]
    arrays["predicted"] = np.zeros(arrays["input_ids"].shape, bool)
    arrays["predicted"][places] = True
    return arrays


def texts(arrays):
    """For each record, the lists of ids that stand between [CLS] and each [SEP]."""
    for ids, length in zip(arrays["original"], arrays["input_mask"].sum(axis=1), strict=True):
        assert (ids[0], ids[length - 1]) == (CLS, SEP)
        ends = np.flatnonzero(ids[:length] == SEP)
        yield [ids[a + 1 : b].tolist() for a, b in zip([0, *ends], ends, strict=False)]
