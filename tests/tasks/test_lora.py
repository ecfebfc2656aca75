"""LoRA trains only adapters and the head, and leaves a model that shows no sign of it."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from official_bert.batching.layouts import Batch, CompactLayout, TokenBatch
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.modeling import lora
from official_bert.modeling.layers import named_weights
from official_bert.tasks.model import stored_task
from tests.family_support import MODELS, inputs_of, write_folder
from tests.samples import write_config, write_sst2
from tests.support import MINI_BERT, read_results, refusal, run, untraced
from tests.tasks.classification.sample import SingleLabel
from tests.tasks.sample import SPLIT, largest_difference, weights_in
from tests.tasks.test_contract import sample, saved_steps, state_at  # noqa: F401

QUERY = "bert/encoder/layer_0/attention/self/query"
ENCODER = ("bert/embeddings/", "bert/encoder/")


def test_every_task_saves_an_update_of_low_rank(sample):  # noqa: F811
    with untraced():
        folder = sample.short_run("lora", lora_rank=2, init_checkpoint=sample.output_dir)
    before, after = weights_in(sample.output_dir), weights_in(folder)
    assert {n: w.shape for n, w in after.items()} == {n: w.shape for n, w in before.items()}
    state = state_at(folder, saved_steps(folder)[-1])
    adapted = {name.replace("lora/up", "kernel") for name in state if name.endswith("lora/up")}
    changed = {name for name in before if np.any(before[name] != after[name])}
    assert {name for name in changed if name.startswith(ENCODER)} == adapted
    has_learning_head = bool(changed - adapted - {"global_step"})
    assert len(adapted) == 5 and has_learning_head == (sample.task != "embedding")
    update = after[f"{QUERY}/kernel"] - before[f"{QUERY}/kernel"]
    assert np.linalg.matrix_rank(update, tol=1e-6) in (1, 2)
    moments = [name for name in state if name.startswith(ENCODER) and "adam_" in name]
    assert len(moments) == 20 and all("/lora/" in name for name in moments)


@pytest.mark.parametrize("family", MODELS)
def test_merging_keeps_every_familys_outputs(family, tmp_path):
    model = open_model(write_folder(tmp_path / family, family)).resolved(Overrides())
    network = stored_task(model, 24).network
    batch = Batch(TokenBatch.from_padded(*inputs_of(family).values()), {}, {})
    names = set(named_weights(network))

    def logits():
        return network(batch, layout_type=CompactLayout)["logits"].numpy()

    plain = logits()
    lora.add_adapters(network, 2)
    for name, weight in named_weights(network).items():
        if name.endswith("lora/up"):
            weight.assign(tf.random.stateless_normal(weight.shape, [0, len(name)], stddev=0.05))
    adapted, saved = logits(), {n: w.numpy() for n, w in lora.merged_weights(network).items()}
    lora.merge(network)
    assert np.abs(adapted - plain).max() > 1e-3
    np.testing.assert_allclose(logits(), adapted, atol=2e-5)
    merged = {name: weight.numpy() for name, weight in named_weights(network).items()}
    assert merged.keys() == names and largest_difference(merged, saved) == 0


@pytest.fixture
def flags(tmp_path):
    config = write_config(tmp_path / "config.json", num_hidden_layers=1, hidden_dropout_prob=0.1)
    model = {"init_checkpoint": MINI_BERT, "bert_config_file": config, "lora_rank": 4}
    data = {"task_name": "SST-2", "data_dir": write_sst2(tmp_path / "data"), "max_seq_length": 12}
    return {"do_train": True, **model, **data, "output_dir": tmp_path / "out"}


@pytest.mark.slow
def test_it_resumes_exactly_and_keeps_the_best(flags, tmp_path):
    flags |= {"num_train_epochs": 6, "learning_rate": 5e-3, "do_eval": True}
    flags |= {"eval_steps": 3, "save_checkpoints_steps": 9, "best_metric": "eval_accuracy"}
    whole = run("run_classifier", **flags)
    folder = flags["output_dir"]
    assert "Keeping step" in whole.out and saved_steps(folder) == [9, 12]
    killed = shutil.copytree(folder, tmp_path / "killed", ignore=shutil.ignore_patterns("*-12.*"))
    assert "from step 9," in run("run_classifier", **flags | {"output_dir": killed}).out
    assert largest_difference(state_at(killed, 12), state_at(folder, 12)) == 0
    assert largest_difference(weights_in(killed), weights_in(folder)) == 0
    assert "lora_rank was 4, now 0" in refusal("run_classifier", **flags | {"lora_rank": 0})

    # The run scored the best weights with a function that it had traced with adapters.
    scores = read_results(folder)
    with untraced():
        run("run_classifier", **flags | {"do_train": False})
    assert read_results(folder) == pytest.approx(scores, rel=1e-6)


def test_replicas_accumulation_and_recomputation_give_the_same_update(trained):
    own = trained(SingleLabel)
    flags = {"lora_rank": 2, "init_checkpoint": own.output_dir}
    with untraced():
        whole = own.short_run("lora_whole", **flags, distribution_strategy="one_device")
    split = own.short_run("lora_split", "--recompute_activations", **flags, **SPLIT)
    assert largest_difference(weights_in(split), weights_in(whole)) < 1e-5
    moved = weights_in(whole)[f"{QUERY}/kernel"] - weights_in(own.output_dir)[f"{QUERY}/kernel"]
    assert np.abs(moved).max() > 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lora_rank": 33}, "cannot exceed the model's hidden size, 32"),
        ({"grow_embeddings": True}, "rows that never learn"),
        ({"init_checkpoint": "", "vocab_file": MINI_BERT / "vocab.txt"}, "needs a trained model"),
    ],
)
def test_what_could_not_learn_is_refused(flags, change, message):
    assert message in refusal("run_classifier", **flags | change)
