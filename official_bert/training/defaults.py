"""A learning rate and a number of epochs that fit the data and the model."""

from typing import Any

from official_bert.checkpoints.source import ModelSource
from official_bert.settings import FineTuningSettings

_LORA_RATE = 2e-4


def chosen(settings: Any, model: ModelSource, examples: int) -> dict[str, Any]:
    if not isinstance(settings, FineTuningSettings):
        return {}
    return {"learning_rate": _LORA_RATE} if settings.lora_rank else {}
