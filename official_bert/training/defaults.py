"""A learning rate, a warm-up and a number of epochs that fit the data and the model.

The 2018 defaults suit BERT-Base on thousands of examples. On a few hundred they end after a few
dozen steps, before a new head has learnt anything, and a narrow model needs a higher rate.
"""

import math
from typing import Any

from official_bert.checkpoints.source import ModelSource
from official_bert.modeling import BertConfig
from official_bert.settings import FineTuningSettings

_LARGE = 5000  # examples, from which the 2018 defaults stay
_STEPS = 150
_MOST_EPOCHS = 30
# The optimizer has no bias correction, so its steps are largest, 6.6 times the rate, near step 12.
# A tenth of a short run would end its warm-up just there.
_WARMUP_STEPS = 75
_BASE_WIDTH, _BASE_RATE = 768, 5e-5
_WIDE_RATE = 2e-5  # BERT-Large often diverges at more
_MOST_RATE = 6e-4
_LORA_RATE, _LORA_FACTOR, _MOST_LORA_RATE = 2e-4, 4, 4e-4


def may_choose(settings: Any, model: ModelSource) -> bool:
    """Only for trained weights and the user's own data, with no word on the rate or the epochs."""
    if not isinstance(settings, FineTuningSettings) or settings.keeps_2018_defaults:
        return False
    return bool(model.weights) and not settings.given_names & {"learning_rate", "num_train_epochs"}


def rate_for(config: BertConfig) -> float:
    rate = min(_BASE_RATE * _BASE_WIDTH / config.hidden_size, _MOST_RATE)
    return float(f"{rate:.2g}") if config.hidden_size <= _BASE_WIDTH else _WIDE_RATE


def for_few_examples(
    settings: FineTuningSettings, config: BertConfig, examples: int
) -> dict[str, Any]:
    """Nothing for a large training set."""
    if examples >= _LARGE:
        return {}
    chosen: dict[str, Any] = {}
    if examples < settings.train_batch_size and not settings.given("train_batch_size"):
        chosen["train_batch_size"] = max(examples, settings.gradient_accumulation_steps)
    batch_size = chosen.get("train_batch_size", settings.train_batch_size)
    epochs = min(math.ceil(_STEPS * batch_size / examples), _MOST_EPOCHS)
    epochs = max(epochs, int(settings.num_train_epochs))
    warmup = round(min(_WARMUP_STEPS * batch_size / (epochs * examples), 0.5), 2)
    return chosen | {
        "learning_rate": rate_for(config),
        "num_train_epochs": epochs,
        "warmup_proportion": max(warmup, settings.warmup_proportion),
    }


def for_lora(chosen: dict[str, Any]) -> dict[str, Any]:
    """Updates of low rank start at zero, and need a higher rate than the weights themselves."""
    rate = min(_LORA_FACTOR * chosen["learning_rate"], _MOST_LORA_RATE) if chosen else _LORA_RATE
    return chosen | {"learning_rate": rate}
