"""Fine-tunes, evaluates and runs a tagger of named entities or parts of speech.

  run_tagger.py --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=eng.train --eval_file=eng.testa --output_dir=ner
  run_tagger.py --output_dir=ner --do_predict --predict_file=news.txt
"""

import itertools
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from official_bert import cli
from official_bert.cli import groups, task_files
from official_bert.errors import BertError
from official_bert.io import text_files

log = logging.getLogger("official_bert")

TEXT_COLUMNS = ("text", "sentence", "content", "body")
LINES_SNIFFED = 500


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("train_file", None, "CoNLL (IOB1, IOB2, BIOES or plain tags) or CoNLL-U.")
    flags.string("eval_file", None, "The dev set, in either format.")
    flags.string("predict_file", None, "CoNLL or CoNLL-U; or raw text, as lines or in a table.")
    flags.choice(
        "predict_format",
        "auto",
        ["auto", "conll", "text"],
        "conll gives predictions.conll, text gives predictions.jsonl, and auto looks at the file.",
    )
    flags.string("text_column", None, "The words' column, from 1; or the text's, in a table.")
    flags.boolean("do_eval", False, "Score eval_file, and write report.html.")
    flags.boolean("do_predict", False, "Tag predict_file.")
    groups.prediction_batches(flags)
    flags.section("Tags and windows (a fine-tuned model knows its own)")
    flags.string(
        "label_column",
        None,
        "The tags' column, from 1, or a CoNLL-U field such as xpos. Default: the last, or upos.",
    )
    flags.integer("max_seq_length", 128, "Tokens in a window. Longer text gets several.", least=3)
    flags.boolean("document_context", False, "Let windows run through a document's sentences.")
    flags.boolean(
        "freeze_encoder", False, "Train only a BiLSTM on the last four blocks, as in the paper."
    )
    groups.fine_tuning(flags)
    task_files.require(flags)


def predicts_conll(flags: cli.Flags, labels: Sequence[str]) -> bool:
    from official_bert.io import raw_texts
    from official_bert.tasks.tagging import conll

    path = flags.predict_file
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if flags.predict_format != "auto":
        return flags.predict_format == "conll"
    if suffix.startswith(".conll"):
        return True
    if raw_texts.is_table(path) and suffix != ".tsv":
        return False
    text_files.refuse_pipe(path)
    head = list(itertools.islice(text_files.read_lines(path), LINES_SNIFFED))
    found = conll.looks_like_conll(head, labels)
    log.info(f"Reading {path} as {'CoNLL' if found else 'raw text'}; see --predict_format.")
    return found


def run(flags: cli.Flags) -> None:
    import numpy as np

    from official_bert.checkpoints import metadata
    from official_bert.cli import streaming
    from official_bert.cli.job import Job
    from official_bert.io import raw_texts
    from official_bert.tasks.tag_decoding import TagDecoder
    from official_bert.tasks.tagging import conll, entities
    from official_bert.tasks.tagging import head as tagging
    from official_bert.tasks.tagging.data import (
        find_labels,
        head_labels,
        in_model_spelling,
        make_windows,
        passages_of,
        training_examples,
    )
    from official_bert.tasks.tagging.report import find_mistakes, tagging_report

    job = Job(flags)
    names = ("max_seq_length", "label_column", "document_context", "freeze_encoder")
    chosen = {name: job.setting(name, (metadata.TAGGING,)) for name in names}
    length, in_context = chosen["max_seq_length"], chosen["document_context"]
    job.model.check_input(length)
    tokenizer = job.model.tokenizer()
    labels = job.model.metadata.labels if job.model.metadata.task == metadata.TAGGING else None

    def read(path: str, tagged: bool = True) -> conll.ConllFile:
        column = flags.text_column
        if raw_texts.is_table(flags.predict_file or "") and not (column or "").isdigit():
            column = None  # the name is meant for the table
        return conll.read_conll(path, column, chosen["label_column"], tagged)

    if flags.do_train:
        train_file = read(flags.train_file)
        labels = head_labels(find_labels(train_file), labels)
        training = in_model_spelling(train_file, labels)
    if not labels:
        raise BertError("The model has no trained head for tagging. Add --do_train.")
    evaluating = flags.do_eval or job.evaluates_while_training
    dev = in_model_spelling(read(flags.eval_file), labels) if evaluating else []
    untagged = texts = None
    if flags.do_predict and predicts_conll(flags, labels):
        untagged = read(flags.predict_file, tagged=False)
    elif flags.do_predict:
        texts, count = raw_texts.open_texts(flags.predict_file, flags.text_column, TEXT_COLUMNS)

    job.describe(metadata.Metadata(metadata.TAGGING, labels=labels, **chosen), length)
    task = job.build(lambda bert: tagging.make_task(bert, job.model.metadata))
    scorer = TagDecoder(tokenizer, labels, length, job.predictor(task, "eval_batch_size"))
    tagger = TagDecoder(tokenizer, labels, length, job.predictor(task, "predict_batch_size"))
    marks_entities = entities.marks_entities(labels)

    if flags.do_train:
        passages = passages_of(tokenizer, training, in_context)
        windows = make_windows(tokenizer, passages, length)
        tags = (tag for sentence in training for tag in sentence.tags)
        examples = training_examples(tokenizer, windows, tags, labels, length)
        log.info(
            f"{len(training):,} training sentences make {len(examples):,} windows, "
            f"with {len(labels)} tags."
        )
        job.fine_tune(
            task,
            examples,
            lambda: scorer.score(dev, scorer.rate(dev, in_context)),
            "eval_f1" if marks_entities else "eval_accuracy",
            identity={"freeze_encoder": chosen["freeze_encoder"]},
        )

    if flags.do_eval:
        rated = scorer.rate(dev, in_context, "Evaluating")
        job.write_scores(scores := scorer.score(dev, rated))
        guesses = [scorer.best_tags(values) for values in rated]
        mistakes = [
            mistake
            for each, guess, values in zip(dev, guesses, rated, strict=True)
            for mistake in find_mistakes(
                each.words, each.line_numbers, each.tags, guess, np.exp(values.max(axis=1))
            )
        ]
        report = tagging_report(scores, [s.tags for s in dev], guesses, marks_entities, mistakes)
        job.write_report(report, flags.eval_file)

    if untagged:
        rated = tagger.rate(untagged.sentences, in_context, "Predicting")
        lines = untagged.with_tags([tagger.best_tags(values) for values in rated])
        job.write("predictions.conll", text_files.write_lines, lines)

    def tag_texts(chunk: list[raw_texts.RawText]) -> list[dict[str, Any]]:
        found = tagger.find([each.text for each in chunk])
        return [{**each._asdict(), "spans": s} for each, s in zip(chunk, found, strict=True)]

    if texts:
        streaming.write_predictions(job, texts(), count, tag_texts)

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
