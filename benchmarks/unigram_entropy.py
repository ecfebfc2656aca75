"""The masked-LM loss of a model that knows only how often each piece occurs.

python -m benchmarks.unigram_entropy RECORD_FILE...
"""

import sys

import numpy as np
import scipy.stats

from official_bert.process import import_tensorflow_quietly


def main(*paths: str) -> None:
    import_tensorflow_quietly()
    from official_bert.tasks.pretraining.records import PretrainingRecords

    targets = PretrainingRecords(list(paths), sys.maxsize, 2).first(sys.maxsize).targets
    pieces = targets["masked_lm_ids"][targets["masked_lm_weights"] > 0]
    print(f"{scipy.stats.entropy(np.bincount(pieces)):.3f} nats over {len(pieces):,} masked pieces")


if __name__ == "__main__":
    main(*sys.argv[1:])
