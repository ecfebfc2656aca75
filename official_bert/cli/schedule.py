"""From epochs, `--warmup_proportion` and `--keep_best` to the loop's options."""

import dataclasses

from official_bert.cli import groups, settings
from official_bert.cli.flags import Flags, given
from official_bert.errors import BertError
from official_bert.training.loop import Evaluate, TrainingOptions


def for_epochs(flags: Flags, count: int, evaluate: Evaluate, metric: str) -> TrainingOptions:
    """For `count` examples. `metric` is the default of `--best_metric`.

    In a script that also has the flags for steps, those win where they are given.
    """
    epoch = count / flags.train_batch_size
    num_steps = given(flags, "num_train_steps", int(epoch * flags.num_train_epochs))
    if not num_steps:
        raise BertError(
            f"{count} examples make no step of {flags.train_batch_size} in "
            f"{flags.num_train_epochs:g} epochs. Lower --train_batch_size or add epochs."
        )
    warmup = given(flags, "num_warmup_steps", int(num_steps * flags.warmup_proportion))
    options = settings.training(flags, num_steps, warmup)
    if not groups.keeps_best(flags):
        return options
    if flags.best_metric and flags.best_metric not in (names := sorted(evaluate())):
        raise BertError(f"--best_metric must be one of {', '.join(names)}.")
    return dataclasses.replace(
        options,
        evaluate_every=flags.eval_steps or max(1, min(int(epoch), num_steps // 3)),
        best_metric=flags.best_metric or metric,
        keep_best=True,
        patience=flags.early_stopping_patience,
    )


def identity(flags: Flags, options: TrainingOptions) -> dict[str, object]:
    """What `for_epochs` was given that a continued run must keep."""
    return {
        "warmup_proportion": flags.warmup_proportion,
        "keep_best": options.keep_best and options.best_metric,
    }
