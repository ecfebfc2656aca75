"""Fine-tunes and runs a question answerer on SQuAD 1.1 or 2.0, and scores its answers.

  run_squad.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_predict \\
      --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=squad
"""

import functools
import logging
import random
import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli import groups, task_files
from official_bert.errors import BertError
from official_bert.io import text_files

log = logging.getLogger("official_bert")

FIRST_UNIQUE_ID = 1_000_000_000
# The 2018 release shuffled questions with this seed before it wrote train.tf_record.
RECORD_ORDER_SEED = 12345


def dev_file(flags: cli.Flags) -> str:
    """The 2018 script had only `--predict_file`."""
    return flags.eval_file or flags.predict_file


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("train_file", None, "Questions to train on, as SQuAD JSON.")
    flags.string("eval_file", None, "Questions with answers, to score. Default: predict_file.")
    flags.string("predict_file", None, "Questions to answer. If it has answers, they are scored.")
    flags.boolean("do_eval", False, "Score eval_file, and write report.html.")
    flags.boolean("do_predict", False, "Answer the questions of predict_file.")
    flags.integer("predict_batch_size", 8, groups.PREDICTION_BATCH)
    flags.alias("eval_batch_size", "predict_batch_size")
    flags.integer("n_best_size", 20, "Candidates for each question in nbest_predictions.json.")
    flags.boolean("verbose_logging", False, "Show each question with its answer.")
    flags.string(
        "ensemble_checkpoints",
        None,
        "More fine-tuned models, parted by commas. Their logits are averaged with this model's.",
    )
    flags.section("Windows and answers (a fine-tuned model knows its own)")
    flags.integer(
        "max_seq_length", 384, "Tokens in a window: the question and part of the context."
    )
    flags.integer("doc_stride", 128, "Context pieces from the start of a window to the next.")
    flags.integer("max_query_length", 64, "Longer questions are truncated.")
    flags.integer("max_answer_length", 30, "The most pieces in an answer.")
    flags.boolean("version_2_with_negative", False, "Some questions have no answer (SQuAD 2.0).")
    flags.number(
        "null_score_diff_threshold",
        0.0,
        "Give no answer if its score beats the best span's by more than this.",
        least=None,
    )
    groups.fine_tuning(flags)
    task_files.require(flags, dev_file)
    flags.require(
        lambda f: not f.ensemble_checkpoints or not (f.do_train or f.export_dir),
        "--ensemble_checkpoints only predicts. Drop --do_train and --export_dir.",
    )


def run(flags: cli.Flags) -> None:
    import numpy as np

    from official_bert.batching import records
    from official_bert.checkpoints import metadata
    from official_bert.cli import answers as results
    from official_bert.cli.job import Job
    from official_bert.tasks.question_answering.data import (
        WindowOptions,
        Windows,
        make_windows,
        read_questions,
        read_training_questions,
    )
    from official_bert.tasks.question_answering.decoding import (
        Decoded,
        DecodingOptions,
        decode_answers,
    )
    from official_bert.tasks.question_answering.head import SpanExtraction

    job = Job(flags)
    kind = metadata.QUESTION_ANSWERING
    chosen = {name: job.setting(name, (kind,)) for name in metadata.ANSWERING_SETTINGS}
    length, version_2 = chosen["max_seq_length"], chosen["version_2_with_negative"]
    job.model.check_input(length, text_pair=True)
    cutting = WindowOptions(length, chosen["doc_stride"], chosen["max_query_length"])
    cutting.check(tokenizer := job.model.tokenizer())
    decoding = DecodingOptions(
        flags.n_best_size,
        chosen["max_answer_length"],
        version_2,
        chosen["null_score_diff_threshold"],
    )

    training = read_training_questions(flags.train_file, version_2) if flags.do_train else []
    dev = dev_file(flags) if flags.do_eval or job.evaluates_while_training else ""
    asked = flags.predict_file if flags.do_predict else ""
    paths = filter(None, dict.fromkeys([dev, asked]))
    questions = {path: read_questions(path, version_2) for path in paths}
    if dev and all(question.answers is None for question in questions[dev]):
        raise BertError(f"{dev} has no answers to score. Give an --eval_file that has some.")
    job.describe(metadata.Metadata(kind, **chosen), length)
    make_task = functools.partial(SpanExtraction, max_seq_length=length)
    task = job.build(make_task)
    windows = {path: make_windows(tokenizer, own, cutting) for path, own in questions.items()}
    others = filter(None, map(str.strip, (flags.ensemble_checkpoints or "").split(",")))
    members = [task, *(job.build_companion(name, make_task) for name in others)]
    predictors = [job.predictor(member, "predict_batch_size") for member in members]

    def write_records(name: str, windows: Windows, **scalars: np.ndarray) -> None:
        scalars["unique_ids"] = FIRST_UNIQUE_ID + np.arange(len(windows.examples))
        job.write(f"{name}.tf_record", records.write_records, windows.examples, length, scalars)

    def answer(path: str, title: str | None = None) -> dict[str, Decoded]:
        each = [predictor(windows[path].examples, title) for predictor in predictors]
        outputs = {name: np.mean([own[name] for own in each], axis=0) for name in each[0]}
        return decode_answers(questions[path], windows[path], outputs, decoding)

    if flags.do_train:
        random.Random(RECORD_ORDER_SEED).shuffle(training)
        train = make_windows(tokenizer, training, cutting)
        log.info(f"{len(training):,} training questions make {len(train.examples):,} windows.")
        impossible = np.repeat(
            [int(q.span is None) for q in training], np.diff(train.first_windows)
        )
        job.fine_tune(
            task,
            train.examples,
            lambda: results.score_answers(questions[dev], answer(dev), version_2),
            "f1",
            lambda: write_records(
                "train", train, is_impossible=impossible, **train.examples.targets
            ),
            dev_file=dev,
        )

    if asked:
        write_records("eval", windows[asked])
        answers = answer(asked, "Predicting")
        for name, content in results.prediction_files(answers, version_2).items():
            job.write(name, text_files.write_json, content, 4)
        if flags.verbose_logging:
            for question in questions[asked]:
                log.info(f"{question.id}: {question.text!r} {answers[question.id].answer.text!r}")

    if scored := dev if flags.do_eval else asked:
        if scored != asked:
            answers = answer(scored, "Evaluating")
        if scores := results.score_answers(questions[scored], answers, version_2):
            job.write_scores(scores)
            job.write_report(results.report(questions[scored], answers, scores, version_2), scored)

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
