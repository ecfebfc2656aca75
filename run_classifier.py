"""Fine-tunes, evaluates and runs a classifier or regressor on a GLUE task or XNLI.

  run_classifier.py --init_checkpoint=google-bert/bert-base-uncased --task_name=MRPC \\
      --data_dir=glue/MRPC --do_train --do_eval --output_dir=mrpc
"""

import logging
import os
import sys
from collections.abc import Mapping, Sequence

from official_bert import cli, files, text_files
from official_bert.cli import groups
from official_bert.data import glue_tasks
from official_bert.errors import BertError

log = logging.getLogger("official_bert")


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    names = ", ".join(glue_tasks.TASK_NAMES)
    flags.string("task_name", None, f"One of {names}. A fine-tuned model knows its own.")
    flags.string("data_dir", None, "The folder with the task's .tsv files.", required=True)
    flags.string("xnli_language", "zh", "The language of XNLI.")
    flags.string("xnli_train_language", None, "Another language to train on, for transfer.")
    flags.integer("max_seq_length", 128, "Longer texts are truncated. A model knows its own.", 3)
    flags.boolean("do_eval", False, "Score the dev set.")
    flags.boolean("do_predict", False, "Label the test set.")
    flags.integer("eval_batch_size", 8, groups.PREDICTION_BATCH)
    flags.integer("predict_batch_size", 8, groups.PREDICTION_BATCH)
    groups.fine_tuning(flags)
    flags.require(
        lambda f: f.do_train or f.do_eval or f.do_predict or f.export_dir,
        "Nothing to do. Add --do_train, --do_eval, --do_predict or --export_dir.",
    )
    flags.require(lambda f: not f.task_name or glue_tasks.find_task(f.task_name), "")


def run(flags: cli.Flags) -> None:
    import numpy as np

    from official_bert.checkpoints import metadata
    from official_bert.checkpoints.labels import head_labels
    from official_bert.cli.job import Job
    from official_bert.data import glue, records
    from official_bert.data.examples import Examples
    from official_bert.scoring import classification, glue_files
    from official_bert.tasks.classification import Classification, Regression

    job = Job(flags)
    name = flags.task_name or job.model.metadata.task_name
    if not name:
        raise BertError(f"Missing --task_name, one of {', '.join(glue_tasks.TASK_NAMES)}.")
    spec = glue_tasks.find_task(name, flags.xnli_language, flags.xnli_train_language)
    labels = None
    if spec.labels:
        labels = head_labels(job.model.metadata, spec.name, spec.labels, flags.do_train)
    length = job.setting("max_seq_length", (metadata.CLASSIFICATION, metadata.REGRESSION))
    job.model.check_input(length, spec.text_pair)
    tokenizer = job.model.tokenizer()

    def read(tables: Mapping[str, glue_tasks.Table], wanted: bool) -> dict[str, Examples]:
        """MNLI's mismatched files may be absent, since the 2018 release did not read them."""
        return {
            suffix: glue.read_table(flags.data_dir, table, labels).encode(tokenizer, length)
            for suffix, table in tables.items()
            if wanted and (not suffix or files.exists(os.path.join(flags.data_dir, table.file)))
        }

    def write_records(name: str, examples: Examples) -> None:
        count = len(examples)
        label_ids = examples.targets.get("labels", np.zeros(count, "i4" if labels else "f4"))
        scalars = {"label_ids": label_ids, "is_real_example": np.ones(count, np.int32)}
        job.write(f"{name}.tf_record", records.write_records, examples, length, scalars)

    train_set = read({"": spec.train}, flags.do_train).get("")
    dev_sets = read(spec.dev, flags.do_eval or job.evaluates_while_training)
    test_sets = read(spec.test, flags.do_predict)
    task = job.build(
        lambda bert: (
            Classification(bert, length, len(labels)) if labels else Regression(bert, length)
        )
    )
    dev_predictor = job.predictor(task, "eval_batch_size")

    def evaluate(title: str | None = None) -> dict[str, float]:
        results: dict[str, float] = {}
        for suffix, examples in dev_sets.items():
            logits, truth = dev_predictor(examples, title)["logits"], examples.targets["labels"]
            score = classification.score_classes if labels else classification.score_regression
            scores = score(logits, truth, flags.eval_batch_size)
            results |= {key + suffix: value for key, value in scores.items()}
            if labels and title and len(set(logits.argmax(axis=1))) == 1 < len(set(truth)):
                log.warning(
                    f"Every dev prediction is the class {labels[logits[0].argmax()]!r}. "
                    "Try more epochs or another learning rate, and check the balance of the labels."
                )
        return results

    kind = metadata.CLASSIFICATION if labels else metadata.REGRESSION
    job.describe(metadata.Metadata(kind, spec.name, labels, spec.text_pair), length)
    if train_set is not None:
        job.fine_tune(
            task, train_set, evaluate, spec.metric, lambda: write_records("train", train_set)
        )

    if flags.do_eval:
        write_records("eval", dev_sets[""])
        job.report(evaluate("Evaluating"))

    for suffix, examples in test_sets.items():
        if not suffix:
            write_records("predict", examples)
        logits = job.predictor(task, "predict_batch_size")(examples, "Predicting")["logits"]
        if labels and spec.labels:
            logits = logits[:, [labels.index(label) for label in spec.labels]]
        lines = glue_files.result_lines(logits)
        job.write(f"test_results{suffix}.tsv", text_files.write_lines, lines)
        if submission := spec.test[suffix].submission:
            lines = glue_files.submission_lines(logits, spec.labels)
            job.write(submission, text_files.write_lines, lines)

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
