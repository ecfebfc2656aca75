"""Opens the teacher, and decides the student's start, the kind of data and the learning rate."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from official_bert.checkpoints.formats import huggingface
from official_bert.checkpoints.source import ModelSource, Overrides, open_model
from official_bert.errors import log, require
from official_bert.tasks.base import Task
from official_bert.tasks.distillation.on_a_task import LayerDistillation, LogitDistillation
from official_bert.tasks.distillation.on_records import GeneralDistillation
from official_bert.tasks.distillation.settings import ON_A_TASK, ON_RECORDS, DistillationSettings
from official_bert.tasks.distillation.spaced_layers import SpacedLayers, cut_down, with_depth
from official_bert.training.output_dir import OutputDir

_BASE_WIDTH, _HIGHEST_RATE = 768, 5e-4


def _open_teacher(settings: DistillationSettings, student: ModelSource) -> ModelSource:
    """The vocabulary and casing settings only fill in what the teacher does not record."""
    teacher = open_model(settings.teacher_checkpoint)
    require(
        teacher.config or settings.teacher_config_file,
        f"{settings.teacher_checkpoint} has no config beside it. Give --teacher_config_file.",
    )
    overrides = dataclasses.replace(
        Overrides.of(settings),
        config_file=settings.teacher_config_file,
        vocab_file=None if teacher.vocabulary else settings.vocab_file,
        grow_embeddings=False,
    )
    return teacher.with_tokenizer_of(student).resolved(overrides)


def _from_teacher(settings: DistillationSettings, teacher: ModelSource) -> ModelSource:
    """Some of the teacher's layers if they fit the config, and otherwise no weights."""
    deep = teacher.require_config()
    wanted = with_depth(deep, max(1, deep.num_hidden_layers // 2))
    if settings.bert_config_file:
        wanted = huggingface.read_config(settings.bert_config_file)
    if teacher.weights is None or not (config := cut_down(deep, wanted)):
        if teacher.vocabulary:
            wanted = dataclasses.replace(wanted, vocab_size=deep.vocab_size)
        return ModelSource(config=wanted).with_tokenizer_of(teacher)
    weights = SpacedLayers(teacher.weights, deep, config)
    return dataclasses.replace(teacher, weights=weights, config=config)


def _tokenize_alike(student: ModelSource, teacher: ModelSource) -> bool:
    """Without vocabularies, only the number of token ids can be compared."""
    if student.vocabulary and teacher.vocabulary:
        return student.tokenizer().cuts_like(teacher.tokenizer())
    return student.require_config().vocab_size == teacher.require_config().vocab_size


class DistillationTask(Task):
    """It only chooses the task that runs. A finished student is a model of another task."""

    @classmethod
    def data_setting(cls, settings_type: Any, values: Mapping[str, Any]) -> str:
        name = values.get("teacher_checkpoint")
        if isinstance(name, str | os.PathLike) and not open_model(name).classifier_outputs:
            return "input_file"
        return "train_file"

    @classmethod
    def open(cls, settings: Any, output_dir: OutputDir) -> Task:
        start, overrides = output_dir.initial, Overrides.of(settings)
        teacher = _open_teacher(settings, start)
        require(
            not output_dir.holds(teacher.weights),
            f"The teacher lies in {output_dir.path}, which is the student's folder. "
            "Use another --output_dir.",
        )
        if start.weights:
            output_dir.initial = start.with_tokenizer_of(teacher)
        else:  # the config file is used here, and not again as an override
            output_dir.initial = _from_teacher(settings, teacher)
            overrides = dataclasses.replace(overrides, config_file=None)
        student = output_dir.model().resolved(overrides)
        require(
            _tokenize_alike(student, teacher),
            f"{settings.teacher_checkpoint} has another vocabulary or casing than the student, so "
            "they cut text differently. Choose another student, or describe one with "
            "--bert_config_file alone.",
        )
        if isinstance(student.weights, SpacedLayers):
            layers = ", ".join(map(str, student.weights.layers))
            log.info(
                f"The student starts from the teacher's layers {layers}, "
                "and has its embeddings and its head."
            )
        # BERT-Base's rate is too low for a narrow student.
        width = student.require_config().hidden_size
        rate = min(settings.learning_rate * _BASE_WIDTH / width, _HIGHEST_RATE)
        rate = settings.given("learning_rate", float(f"{rate:.2g}"))
        settings = dataclasses.replace(settings, learning_rate=rate)
        # `--eval_file` alone could be either kind of data, so then the teacher's head decides.
        if settings.input_file or not (settings.names_a_task or teacher.classifier_outputs):
            has_records = settings.input_file or settings.eval_file
            require(has_records, "Missing --eval_file, the records to score on.")
            return GeneralDistillation(settings, student, teacher, settings.recipe_from(ON_RECORDS))
        recipe = settings.recipe_from(ON_A_TASK)
        kind = LogitDistillation if recipe.head_losses else LayerDistillation
        return kind(settings, student, teacher, recipe)
