"""General distillation: a pretrained teacher, and the records of create_pretraining_data.py."""

import logging

from official_bert.batching.examples import Examples, StagedStream
from official_bert.checkpoints.metadata import EMBEDDING, PRETRAINING, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.cli import schedule
from official_bert.cli.distillation import comparison, models
from official_bert.cli.distillation.comparison import COMPARISON_FILE, Contender
from official_bert.cli.job import Job
from official_bert.cli.record_files import RecordFiles, open_records
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.modeling.heads import Network
from official_bert.tasks.distillation.head import Distillation, MaskedLMDistillation
from official_bert.tasks.distillation.recipes import Recipe
from official_bert.tasks.embedding.head import SentenceVectors
from official_bert.tasks.pretraining.head import MaskFilling
from official_bert.tasks.pretraining.masking import without_masks
from official_bert.tasks.pretraining.metrics import score_pretraining

log = logging.getLogger(__name__)


def _build(
    job: Job, teacher: ModelSource, recipe: Recipe, length: int
) -> tuple[Network, Distillation]:
    """The teacher's task and the student's."""
    if not recipe.head_losses:
        encoder = job.build_trained(teacher, lambda bert: SentenceVectors(bert, length))
        return encoder, models.build_headless(job, encoder, recipe)
    if not teacher.has_masked_lm_head or teacher.require_config().left_to_right:
        raise BertError(
            f"{job.flags.teacher_checkpoint} has no masked-LM head. Use --recipe=tinybert, which "
            "needs none. For a classifier, give --train_file, --unlabeled_file or --data_dir."
        )
    if job.model.require_config().left_to_right:
        raise BertError("A left-to-right student cannot fill masks. Use --recipe=tinybert.")
    filler = job.build_trained(teacher, lambda bert: MaskFilling(bert, length))
    return filler, job.build(lambda bert: MaskedLMDistillation(bert, filler, recipe))


def distil_on_records(job: Job, teacher: ModelSource, recipe: Recipe) -> None:
    flags, masks = job.flags, bool(recipe.head_losses)
    named, readers = RecordFiles(flags), [job.model, teacher]
    named.check_length({"student": job.model, "teacher": teacher})
    length = named.shape.max_seq_length

    def shown(examples: Examples, position: int = 0) -> Examples:
        """Masks would only hide text from a student that predicts nothing."""
        return examples if masks else without_masks(examples)

    eval_count = flags.max_eval_steps * flags.eval_batch_size
    eval_set = shown(open_records(named.held_out, readers).first(eval_count))
    if (flags.do_eval or job.evaluates_while_training) and named.overlap:
        log.warning("Evaluating on --input_file. Give held-out records as --eval_file.")
    teacher_task, task = _build(job, teacher, recipe, length)
    # The student of a sentence-transformers model pools as its teacher does.
    own = teacher.metadata
    encoder = Metadata(EMBEDDING, pooling=own.pooling, normalize=own.normalize)
    job.describe(Metadata(PRETRAINING) if masks else encoder, length)
    predictor = job.predictor(task, "eval_batch_size")

    def evaluate(title: str | None = None) -> tuple[dict[str, float], dict[str, float]]:
        """The teacher's scores and the student's."""
        outputs = predictor(eval_set, title)

        def masked_lm_scores(prefix: str) -> dict[str, float]:
            own = {name: outputs[prefix + name] for name in ("masked_lm_loss", "masked_lm_guess")}
            scores = score_pretraining(own, eval_set.targets, len(eval_set), len(eval_set))
            return {name: value for name, value in scores.items() if name != "loss"}

        losses = task.mean_losses(outputs, eval_set)
        losses.pop("label_loss", None)  # it is masked_lm_loss
        return (
            (masked_lm_scores("teacher_"), masked_lm_scores("") | losses) if masks else ({}, losses)
        )

    if flags.do_train:
        records = open_records(named.train, readers)
        index = records.index()
        options = schedule.for_epochs(flags, len(index), lambda: evaluate()[1], "loss")
        log.info(f"{len(index):,} records ({records.shape}); {options.num_steps:,} steps.")
        identity = {
            "task": "general distillation",
            "training data": index.digest,
            "dev data": eval_set.digest() if options.keep_best else None,
            **schedule.identity(flags, options),
            **models.identity(flags, models.fingerprint(teacher_task, teacher.metadata), recipe),
        }
        job.train(
            task,
            StagedStream(records.shuffled(index, flags.seed), shown),
            options,
            identity,
            lambda: evaluate()[1],
            lambda: files.remove(job.folder.file(COMPARISON_FILE)),
        )

    theirs, ours = evaluate("Evaluating") if flags.do_eval else ({}, {})
    if flags.do_eval:
        comparison.write_scores(job, theirs, ours)
    comparison.compare(
        job,
        Contender.encoder(job, teacher_task, theirs),
        Contender.encoder(job, task.student, ours),
        eval_set,
    )
