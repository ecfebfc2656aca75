"""The first weights, the sampled softmax, the plateau, and the flag files that join them."""

import json
import re

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from scipy.special import softmax

from official_bert.batching.layouts import GridLayout, TokenBatch
from official_bert.cli.flags import parse
from official_bert.corpus import objectives
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import cross_entropy
from official_bert.tasks.pretraining.initialization import initialize
from official_bert.tasks.pretraining.plateau import Plateau
from official_bert.tasks.pretraining.records import RecordShape
from official_bert.tasks.pretraining.sampled_softmax import SampledSoftmax
from official_bert.tasks.pretraining.settings import PretrainingSettings
from official_bert.tasks.pretraining.task import network_for
from tests.samples import write_config, write_pretraining_records
from tests.support import MINI_BERT, read_results, refusal, run
from tests.task_support import write_json_lines
from tests.tasks.pretraining.sample import documents

COUNTS = 3000 // np.arange(1, 201)
SIZES = {"vocab_size": 200, "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}


def favourite_offsets(encoder):
    """For each head of the first layer, the offset that gets the most attention."""
    ids = np.random.default_rng(0).integers(200, size=(4, 24))
    layout = encoder.lay_out(TokenBatch.from_padded(ids, None, None), GridLayout)
    scores = encoder.blocks[0].attention_scores(encoder.hidden_states(layout)[0], layout)
    by_offset = [np.diagonal(softmax(scores, -1), o, 2, 3).mean((0, 2)) for o in range(-6, 7)]
    assert np.max(by_offset, 0).min() > 0.25  # even attention gives 1 / 24
    return list(np.argmax(by_offset, 0) - 6)


@pytest.mark.parametrize(
    ("changes", "offsets"),
    [
        ({}, [1, -1, 2, -2]),
        ({"embedding_size": 64}, [1, -1, 2, -2]),
        ({"left_to_right": True}, [-1, -2, -3, -4]),
        ({"family": "modernbert", "type_vocab_size": 0}, [1, -1, 2, -2]),
    ],
)
def test_structured_weights_attend_to_neighbours(changes, offsets):
    bert = BertModel(BertConfig.from_dict(SIZES | {"intermediate_size": 8} | changes))
    network = network_for(bert, objectives.ELECTRA, RecordShape(24, 4, False), 0.5)
    initialize(network, COUNTS, 0)
    assert favourite_offsets(bert) == offsets
    assert favourite_offsets(network.generator.encoder) == offsets[:2]
    guess = softmax(network.generator.head.bias.numpy())
    np.testing.assert_allclose(guess, (COUNTS + 1) / (COUNTS + 1).sum(), rtol=1e-4)


def test_the_sampled_sum_under_the_softmax_is_unbiased():
    rng, labels = np.random.default_rng(0), np.array([0, 30, 199], np.int32)
    head = MaskedLMHead(BertConfig(200, 8, 1, 1, 8))
    head.bias.assign(np.log(COUNTS))
    hidden, words = (rng.normal(0, 0.2, (rows, 8)).astype(np.float32) for rows in (3, 200))
    sampled, seeds = SampledSoftmax(COUNTS, 40), [tf.constant([0, i]) for i in range(100)]
    assert all(len(set(sampled.draw(seed).numpy())) == 40 for seed in seeds)
    losses = [sampled.losses(head, hidden, words, labels, seed) for seed in seeds]
    exact = cross_entropy(labels, head(hidden, word_embeddings=words))
    np.testing.assert_allclose(np.exp(losses).mean(0), np.exp(exact), rtol=0.02)


@pytest.mark.parametrize("objective", [objectives.ROBERTA, objectives.ELECTRA])
def test_the_plateau_is_the_best_loss_without_context(objective):
    how, share = objective.masking, COUNTS / COUNTS.sum()
    kept = 1 - how.mask_share - how.random_share
    shown = np.c_[kept * np.eye(200) + how.random_share / 200, np.full(200, how.mask_share)]
    joint = share[:, None] * shown  # [piece, what is shown of it]
    best = scipy.stats.entropy(joint.ravel()) - scipy.stats.entropy(joint.sum(0))
    plateau = Plateau.of(COUNTS, how)
    assert (plateau.entropy, plateau.loss) == pytest.approx((scipy.stats.entropy(share), best))
    assert plateau.holds(best + 0.05) and not plateau.holds(0.85 * best)
    assert not Plateau.of(np.ones(200), how).holds(9)  # too few pieces to tell


@pytest.mark.parametrize("size", ["tiny", "small", "base"])
def test_flag_files_are_found_from_any_folder(size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = f"--flagfile=configs/fast_{size}.flags --do_train --input_file=a --output_dir=b"
    settings = parse(PretrainingSettings, [*flags.split(), "--num_train_steps=7"])
    assert (settings.optimizer, settings.num_train_steps) == ("muon", 7)
    assert BertConfig.from_json_file(settings.bert_config_file).family == "modernbert"


@pytest.mark.parametrize("flag", ["--masked_lm_prob=0.3", "--initializer=structured"])
def test_a_flag_that_could_have_no_effect_is_refused(flag, tmp_path):
    records = write_pretraining_records(tmp_path / "masked")
    flags = {"init_checkpoint": MINI_BERT, "input_file": records, "output_dir": tmp_path / "out"}
    assert flag.split("=")[0] in refusal("run_pretraining", "--do_train", flag, **flags)


@pytest.mark.slow
def test_a_run_says_whether_it_left_the_plateau_and_what_adaptation_gained(tmp_path):
    flags = {"do_train": True, "max_seq_length": 24, "num_warmup_steps": 0, "train_batch_size": 16}
    flags["input_file"] = write_json_lines(tmp_path / "train.jsonl", documents(60))
    flags["eval_file"] = write_json_lines(tmp_path / "dev.jsonl", documents(8))
    scratch = {"flagfile": "configs/fast_tiny.flags", **flags, "num_train_steps": 1}
    scratch["bert_config_file"] = write_config(tmp_path / "config.json", num_hidden_layers=1)
    scratch |= {"vocab_file": MINI_BERT / "vocab.txt", "output_dir": tmp_path / "first"}
    first = run("run_pretraining", **scratch)
    assert "unigram entropy is 1.39" in first.out  # four words, as frequent as each other
    assert "ended near the unigram entropy" in first.err
    stored = json.loads((tmp_path / "first/official_bert.json").read_text())
    assert stored["format_version"] == 2  # for the objective; the recipe adds nothing newer
    assert "masked_lm_prob=0.4" in refusal("run_pretraining", **scratch, masked_lm_prob=0.4)

    flags |= {"init_checkpoint": tmp_path / "first", "output_dir": tmp_path / "second"}
    flags |= {"num_train_steps": 100, "learning_rate": 3e-3, "softmax_samples": 64}
    second = run("run_pretraining", "--do_eval", **flags)
    before, after = re.search(r"held-out .* went from (\S+) to (\S+)\. ", second.out).groups()
    assert f"masked_lm_loss is {before}. " in first.out
    assert after == f"{read_results(tmp_path / 'second')['masked_lm_loss']:.3f}"
    assert "unigram" not in second.err
