"""Pretrains BERT, from scratch or from a model, on the records of create_pretraining_data.py.

  run_pretraining.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --input_file='records/train-*' --eval_file=records/held_out --output_dir=adapted

For a successor's recipe, give both scripts the same --objective.
"""

import logging
import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli import groups, objectives
from official_bert.corpus.objectives import BERT

log = logging.getLogger("official_bert")


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    objectives.define_objective_flag(flags, "Optional if the model was pretrained with it here.")
    flags.number("generator_size", 0.25, "electra's generator, as a share of the width.", most=1)
    flags.require(lambda f: f.generator_size > 0, "--generator_size must be above 0.")
    flags.string("input_file", None, "Record files: paths and globs, parted by commas.")
    flags.string("eval_file", None, "Held-out record files. Default: input_file.")
    flags.integer("max_seq_length", 128, "Optional: it is read from the records.")
    flags.integer("max_predictions_per_seq", 20, "Optional: it is read from the records.")
    flags.boolean("do_eval", False, "Report losses and accuracies.")
    flags.integer("eval_batch_size", 8, "Records in an evaluation batch.")
    flags.integer("max_eval_steps", 100, "Batches to evaluate, from the first record on.")
    groups.model(flags)
    groups.training(flags)
    flags.integer("num_train_steps", 100000, "The step at which training ends.")
    flags.integer("num_warmup_steps", 10000, "Steps of rising learning rate.", least=0)
    groups.hardware(flags)
    flags.require(lambda f: f.do_train or f.do_eval, "Nothing to do. Add --do_train or --do_eval.")
    flags.require(
        lambda f: f.input_file or (f.eval_file and not f.do_train), "Missing --input_file."
    )


def run(flags: cli.Flags) -> None:
    from official_bert.cli import settings
    from official_bert.cli.job import Job
    from official_bert.cli.pretraining_plan import PretrainingPlan
    from official_bert.cli.record_files import RecordFiles
    from official_bert.tasks.objectives import named_scores
    from official_bert.tasks.pretraining.metrics import score_pretraining

    job, named = Job(flags), RecordFiles(flags)
    named.check_length({"model": job.model})
    shape = named.shape
    plan = PretrainingPlan(job, shape, named.first)

    evaluating = flags.do_eval or flags.eval_steps
    eval_count = flags.max_eval_steps * flags.eval_batch_size
    if evaluating:
        eval_set = plan.records(named.held_out).first(eval_count)
        # Only the 2018 way of evaluating wraps round and counts records twice.
        if flags.eval_file or shape.header:
            eval_count = len(eval_set)
        if flags.do_train and named.overlap:
            log.warning("Evaluating on the training files. Give held-out records as --eval_file.")
        elif not flags.eval_file:
            log.info("Evaluating on --input_file. If those are training files, give --eval_file.")

    task = plan.build()
    predictor = job.predictor(task, "eval_batch_size")

    def evaluate(title: str | None = None) -> dict[str, float]:
        outputs = predictor(eval_set, title)
        # BERT's loss is a mean of batches, as in 2018. The others' is the sum of their parts.
        batch_size = flags.eval_batch_size if plan.objective is BERT else eval_count
        scores = score_pretraining(outputs, eval_set.targets, eval_count, batch_size)
        return named_scores(plan.objective, scores)

    if flags.do_train:
        if flags.num_warmup_steps > flags.num_train_steps:
            log.warning(
                f"--num_warmup_steps={flags.num_warmup_steps} is longer than the run, so the "
                f"learning rate only rises. A tenth of the run is {flags.num_train_steps // 10}."
            )
        if job.model.vocabulary is None:
            log.warning(
                "The model will have no vocabulary. Give --vocab_file to store one with it."
            )
        records = plan.records(named.train)
        index = records.index()
        epochs = flags.num_train_steps * flags.train_batch_size / len(index)
        log.info(f"{len(index):,} records ({shape}); the run makes {epochs:.3g} passes over them.")
        identity = {"training data": index.digest, "num_warmup_steps": flags.num_warmup_steps}
        job.describe(plan.described(), shape.max_seq_length)
        job.train(
            task,
            records.shuffled(index, flags.seed),
            settings.training(flags, flags.num_train_steps, flags.num_warmup_steps),
            identity | plan.identity(),
            evaluate,
        )

    if flags.do_eval:
        job.write_scores(evaluate("Evaluating"))


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
