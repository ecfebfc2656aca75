"""Fine-tunes, evaluates and runs a model that picks one of several choices, as in SWAG.

  run_swag.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train.csv --eval_file=val.csv --output_dir=swag \\
      --train_batch_size=16 --learning_rate=2e-5
"""

import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli import groups, task_files
from official_bert.io import text_files


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("train_file", None, "A question a row: CSV, TSV, JSON Lines or xlsx.")
    flags.string("eval_file", None, "The dev set, in any of those formats.")
    flags.string("predict_file", None, "Questions to answer. They need no labels.")
    flags.string("text_column", None, "The question's column. Found if it has a usual name.")
    flags.string("choice_columns", None, "A column of lists, or several parted by commas.")
    flags.string("label_column", None, "The right choice: its number from 0, letter or text.")
    flags.integer(
        "max_seq_length", 128, "Tokens in a question with one choice. A model knows its own.", 5
    )
    flags.boolean("do_eval", False, "Score eval_file, and write report.html.")
    flags.boolean("do_predict", False, "Answer predict_file, in predictions.jsonl.")
    groups.prediction_batches(flags)
    groups.fine_tuning(flags)
    task_files.require(flags)


def run(flags: cli.Flags) -> None:
    from official_bert.batching.examples import Examples
    from official_bert.batching.windows import report_truncation
    from official_bert.checkpoints import metadata
    from official_bert.cli import streaming
    from official_bert.cli.job import Job
    from official_bert.report import Mistake, Report
    from official_bert.scoring import choices
    from official_bert.tasks.multiple_choice.data import Question, encode_questions, read_questions
    from official_bert.tasks.multiple_choice.head import MultipleChoice

    job = Job(flags)
    length = job.setting("max_seq_length", (metadata.MULTIPLE_CHOICE,))
    job.model.check_input(length, text_pair=True)
    tokenizer = job.model.tokenizer()

    def read(path: str, wanted: bool, labelled: bool = True) -> list[Question]:
        columns = flags.text_column, flags.choice_columns, flags.label_column
        return read_questions(path, *columns, labelled) if wanted else []

    def encode(path: str, questions: list[Question]) -> Examples:
        examples, truncated = encode_questions(tokenizer, questions, length)
        report_truncation(path, truncated, sum(len(q.choices) for q in questions), length)
        return examples

    training = read(flags.train_file, flags.do_train)
    dev = read(flags.eval_file, flags.do_eval or job.evaluates_while_training)
    asked = read(flags.predict_file, flags.do_predict, labelled=False)
    most_choices = max((len(q.choices) for q in training + dev + asked), default=1)
    job.describe(metadata.Metadata(metadata.MULTIPLE_CHOICE, text_pair=True), length)
    task = job.build(lambda bert: MultipleChoice(bert, length, most_choices))
    scorer = job.predictor(task, "eval_batch_size")
    if dev:
        dev_set = encode(flags.eval_file, dev)

    if training:
        job.fine_tune(
            task,
            encode(flags.train_file, training),
            lambda: choices.score(scorer(dev_set)["logits"], dev_set.targets["labels"]),
            "eval_accuracy",
        )

    if flags.do_eval:
        logits, labels = scorer(dev_set, "Evaluating")["logits"], dev_set.targets["labels"]
        job.write_scores(scores := choices.score(logits, labels))
        answers = map(choices.answer, (question.choices for question in dev), logits)
        mistakes = [
            Mistake(
                q.context, q.choices[label], a["choice"], max(a["probabilities"]), f"line {q.line}"
            )
            for q, label, a in zip(dev, labels, answers, strict=True)
            if a["label"] != label
        ]
        facts = {
            "Questions": f"{len(dev):,}",
            "Accuracy by chance": f"{sum(1 / len(q.choices) for q in dev) / len(dev):.4f}",
        }
        report = Report("Multiple choice", scores, mistakes=mistakes, facts=facts)
        job.write_report(report, flags.eval_file)

    if asked:
        logits = job.predictor(task, "predict_batch_size")(
            encode(flags.predict_file, asked), "Predicting"
        )["logits"]
        results = (
            {"line": question.line, **choices.answer(question.choices, row)}
            for question, row in zip(asked, logits, strict=True)
        )
        job.write("predictions.jsonl", text_files.write_lines, map(streaming.json_line, results))

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
