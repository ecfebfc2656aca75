"""Opens the teacher, and decides what the student starts from."""

import dataclasses
import hashlib
import logging

from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats import huggingface
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.cli import settings
from official_bert.cli.flags import Flags
from official_bert.cli.job import Job
from official_bert.cli.model_choice import lies_in
from official_bert.errors import BertError
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import named_weights
from official_bert.tasks.distillation.head import Distillation
from official_bert.tasks.distillation.recipes import Recipe
from official_bert.tasks.distillation.spaced_layers import SpacedLayers, cut_down, with_depth
from official_bert.tasks.embedding.head import SentenceVectors
from official_bert.training.hardware import Hardware

log = logging.getLogger(__name__)


def fingerprint(teacher: Network, known: Metadata) -> str:
    """Of all that decides a teacher's outputs, in whichever format or place it is stored."""
    described = teacher.bert.config.to_json_string(), known.score_mean, known.score_scale
    digest = hashlib.sha256(repr(described).encode())
    for name, weight in sorted(named_weights(teacher).items()):
        if not name.startswith(teacher.idle_weights):
            digest.update(weight.numpy().data)
    return digest.hexdigest()[:16]


def _with_vocabulary(model: ModelSource, lender: ModelSource) -> ModelSource:
    """A model that has none gets the other's, and its casing."""
    if model.vocabulary or not lender.vocabulary:
        return model
    known = dataclasses.replace(model.metadata, do_lower_case=lender.metadata.do_lower_case)
    return dataclasses.replace(model, vocabulary=lender.vocabulary, metadata=known)


def _open_teacher(flags: Flags, student: ModelSource) -> ModelSource:
    """Flags for the vocabulary and casing only fill in what the teacher does not record."""
    teacher = source.open_model(flags.teacher_checkpoint)
    if not teacher.config and not flags.teacher_config_file:
        raise BertError(
            f"{flags.teacher_checkpoint} has no config beside it. Give --teacher_config_file."
        )
    overrides = dataclasses.replace(
        settings.overrides(flags),
        config_file=flags.teacher_config_file,
        vocab_file=None if teacher.vocabulary else flags.vocab_file,
        grow_embeddings=False,
    )
    return _with_vocabulary(teacher, student).settled(overrides)


def _from_teacher(flags: Flags, teacher: ModelSource) -> ModelSource:
    """Some of the teacher's layers if they fit the config, and otherwise no weights."""
    deep = teacher.require_config()
    wanted = with_depth(deep, max(1, deep.num_hidden_layers // 2))
    if flags.bert_config_file:
        wanted = huggingface.read_config(flags.bert_config_file)
    if teacher.weights is None or not (config := cut_down(deep, wanted)):
        if teacher.vocabulary:
            wanted = dataclasses.replace(wanted, vocab_size=deep.vocab_size)
        return _with_vocabulary(ModelSource(config=wanted), teacher)
    return dataclasses.replace(
        teacher, weights=SpacedLayers(teacher.weights, deep, config), config=config
    )


def open_models(flags: Flags) -> tuple[Job, ModelSource]:
    """The student's job, and the teacher."""
    hardware, overrides = Hardware(settings.hardware(flags)), settings.overrides(flags)
    start = source.open_model(flags.init_checkpoint) if flags.init_checkpoint else ModelSource()
    teacher = _open_teacher(flags, start)
    if lies_in(ModelFolder(flags.output_dir), teacher.weights):
        raise BertError(
            f"The teacher lies in {flags.output_dir}, which is the student's folder. "
            "Use another --output_dir."
        )
    start = _with_vocabulary(start, teacher) if start.weights else _from_teacher(flags, teacher)
    if not flags.init_checkpoint:  # the config file has had its say
        overrides = dataclasses.replace(overrides, config_file=None)
    job = Job(flags, hardware, start, overrides)
    _check_alike(job.model, teacher, flags.teacher_checkpoint)
    if isinstance(layers := job.model.weights, SpacedLayers):
        log.info(
            f"The student starts from the teacher's layers {', '.join(map(str, layers.layers))}, "
            "and has its embeddings and its head."
        )
    return job, teacher


def _check_alike(student: ModelSource, teacher: ModelSource, name: str) -> None:
    """Both read the same token ids. Without vocabularies, only their number can be compared."""
    if student.vocabulary and teacher.vocabulary:
        alike = student.tokenizer().cuts_like(teacher.tokenizer())
    else:
        alike = student.require_config().vocab_size == teacher.require_config().vocab_size
    if not alike:
        raise BertError(
            f"{name} has another vocabulary or casing than the student, so they cut text "
            "differently. Choose another student, or describe one with --bert_config_file alone."
        )


def build_headless(job: Job, teacher: Network, recipe: Recipe) -> Distillation:
    """A student that learns the teacher's layers and nothing else."""
    length = teacher.max_seq_length
    return job.build(lambda bert: Distillation(SentenceVectors(bert, length), teacher.bert, recipe))


def identity(flags: Flags, teacher_key: str, recipe: Recipe) -> dict[str, object]:
    """What a continued run must keep."""
    warmup = "unset" if flags.num_warmup_steps is None else flags.num_warmup_steps
    sizes = None if flags.init_checkpoint else flags.bert_config_file
    return {
        "teacher_checkpoint": teacher_key,
        "bert_config_file": huggingface.read_config(sizes).to_json_string() if sizes else None,
        "num_warmup_steps": warmup,
        **dataclasses.asdict(recipe),
    }
