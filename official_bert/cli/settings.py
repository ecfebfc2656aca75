"""Flags to the library's dataclasses."""

from official_bert.checkpoints.source import Overrides
from official_bert.cli.flags import Flags, given
from official_bert.training.hardware import HardwareOptions
from official_bert.training.loop import TrainingOptions


def overrides(flags: Flags) -> Overrides:
    return Overrides(
        config_file=flags.bert_config_file,
        vocab_file=flags.vocab_file,
        do_lower_case=given(flags, "do_lower_case"),
        allow_casing_mismatch=flags.allow_casing_mismatch,
        grow_embeddings=given(flags, "grow_embeddings", False),
    )


def hardware(flags: Flags) -> HardwareOptions:
    return HardwareOptions(
        strategy="tpu" if flags.use_tpu else flags.distribution_strategy,
        dtype=flags.dtype,
        xla=flags.xla,
        tpu=given(flags, "tpu_name") or flags.master,
        tpu_zone=given(flags, "tpu_zone"),
        gcp_project=given(flags, "gcp_project"),
    )


def training(flags: Flags, num_steps: int, num_warmup_steps: int) -> TrainingOptions:
    usual_steps_per_call = flags.iterations_per_loop if hardware(flags).strategy == "tpu" else 1
    return TrainingOptions(
        num_steps=num_steps,
        num_warmup_steps=num_warmup_steps,
        batch_size=flags.train_batch_size,
        learning_rate=flags.learning_rate,
        optimizer=flags.optimizer,
        seed=flags.seed,
        accumulation_steps=flags.gradient_accumulation_steps,
        steps_per_call=given(flags, "iterations_per_loop", usual_steps_per_call),
        save_every=flags.save_checkpoints_steps,
        evaluate_every=flags.eval_steps,
    )
