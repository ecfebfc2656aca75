"""Fine-tunes, evaluates and runs a classifier or regressor, on your own tables or on GLUE.

  run_classifier.py --init_checkpoint=google-bert/bert-base-uncased --train_file=reviews.xlsx \\
      --predict_file=new.csv --do_train --do_eval --do_predict --output_dir=reviews

  run_classifier.py --init_checkpoint=google-bert/bert-base-uncased --task_name=MRPC \\
      --data_dir=glue/MRPC --do_train --do_eval --output_dir=mrpc
"""

import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli import groups
from official_bert.cli.classifier import data_flags


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Your own data (CSV, TSV, JSON Lines or xlsx)")
    flags.string("train_file", None, "Texts with labels, to train on.")
    flags.string("eval_file", None, "Texts with labels, to score. Default: rows held out.")
    flags.string("predict_file", None, "Texts to label. They come back in predictions.csv.")
    data_flags.define_table_flags(flags)
    flags.choice(
        "problem_type",
        "auto",
        ["auto", "single_label", "multi_label", "regression"],
        "auto (as the labels show), single_label, multi_label or regression.",
    )

    flags.section("GLUE and XNLI")
    data_flags.define_glue_flags(flags)

    flags.section("Task")
    flags.boolean("do_eval", False, "Score the dev set.")
    flags.boolean("do_predict", False, "Label the test set.")
    flags.integer("max_seq_length", 128, "Longer texts are truncated. A model knows its own.", 3)
    flags.integer(
        "doc_stride",
        0,
        "Read long texts whole, in windows this many pieces apart; 0 to truncate them. "
        "A model knows its own.",
        least=0,
    )
    flags.string("class_weights", None, "balanced, or weights for the loss such as spam=5,ham=1.")
    groups.prediction_batches(flags)
    groups.fine_tuning(flags)
    data_flags.add_rules(flags)


def run(flags: cli.Flags) -> None:
    from official_bert.cli.classifier.glue_data import GlueData
    from official_bert.cli.classifier.own_data import OwnData
    from official_bert.cli.job import Job
    from official_bert.tasks.classification.head import task_for
    from official_bert.tasks.classification.labels import class_weights

    job = Job(flags)
    data = GlueData(job) if data_flags.names_glue(flags) else OwnData(job)
    problem, length, train_set = data.problem, data.max_seq_length, data.train_set
    weights = class_weights(flags.class_weights, problem, train_set)

    task = job.build(lambda bert: task_for(problem, bert, length, weights, train_set))
    job.describe(data.known, length)
    dev_predictor = job.predictor(task, "eval_batch_size")

    if train_set is not None:
        job.fine_tune(
            task,
            train_set,
            lambda: data.scores(data.dev_logits(dev_predictor)),
            data.best_metric,
            data.on_training_start,
            identity={
                "class_weights": weights or "none",
                "the number of rows held out for evaluation": data.held_out_rows,
            },
        )

    dev_logits = {}
    if flags.do_eval:
        data.on_evaluation_start()
        dev_logits = data.dev_logits(dev_predictor, "Evaluating")
        data.warn_of_one_answer(dev_logits)
        job.write_scores(data.scores(dev_logits))
    if flags.do_train or flags.do_eval:
        job.write_report(data.report(dev_logits))

    if flags.do_predict:
        data.predict(job.predictor(task, "predict_batch_size"))

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
