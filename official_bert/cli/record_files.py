"""The pretraining records that a command names, checked against its flags and its models."""

from collections.abc import Mapping, Sequence

from official_bert.checkpoints.source import ModelSource
from official_bert.cli.flags import Flags, given
from official_bert.corpus.objectives import BERT, Objective
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.tasks.pretraining.records import PretrainingRecords, common_shape


class RecordFiles:
    def __init__(self, flags: Flags) -> None:
        self.train = files.expand(flags.input_file) if flags.input_file else []
        self.held_out = files.expand(flags.eval_file) if flags.eval_file else self.train
        self.overlap = not set(self.train).isdisjoint(self.held_out)
        paths = list(dict.fromkeys(self.train + self.held_out))
        self.first, self.shape = paths[0], common_shape(paths)
        for name in ("max_seq_length", "max_predictions_per_seq"):
            if given(flags, name, found := getattr(self.shape, name)) != found:
                raise BertError(
                    f"{self.first} has {name} {found}, but the flag says {flags[name].value}. "
                    f"Drop --{name}: it is read from the records."
                )

    def check_length(self, models: Mapping[str, ModelSource]) -> None:
        """`models` are by the names that a message gives them."""
        for role, model in models.items():
            limit = model.require_config().max_position_embeddings
            if self.shape.max_seq_length > limit:
                raise BertError(
                    f"{self.first} has max_seq_length {self.shape.max_seq_length}, but the {role} "
                    f"has {limit} positions. Make shorter records."
                )


def open_records(
    paths: Sequence[str], models: Sequence[ModelSource], objective: Objective = BERT
) -> PretrainingRecords:
    """Their ids must fit every model. The models cut text alike."""
    configs = [model.require_config() for model in models]
    limits = min(c.vocab_size for c in configs), min(c.segment_limit for c in configs)
    records = PretrainingRecords(paths, *limits, objective)
    records.check_vocabulary(models[0].vocabulary)
    return records
