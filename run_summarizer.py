"""Fine-tunes, evaluates and runs BERTSUM, which summarizes a text by choosing its best sentences.

  run_summarizer.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train.csv --eval_file=validation.csv --output_dir=summarizer
"""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from official_bert import cli
from official_bert.cli import groups, task_files
from official_bert.progress import Progress

log = logging.getLogger("official_bert")


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("train_file", None, "Articles with summaries: CSV, TSV, JSON Lines or xlsx.")
    flags.string("eval_file", None, "The dev set, in any of those formats.")
    flags.string("predict_file", None, "Articles to summarize: a table, or one on each line.")
    flags.string("text_column", None, "The articles' column. Found if it has a usual name.")
    flags.string("label_column", None, "The summaries' column. Found if it has a usual name.")
    flags.boolean("do_eval", False, "Give ROUGE on eval_file, and write report.html.")
    flags.boolean("do_predict", False, "Summarize predict_file, in predictions.jsonl.")
    groups.prediction_batches(flags)
    flags.section("Summaries (a fine-tuned model knows its own)")
    flags.integer("max_seq_length", 512, "Sentences past this many tokens are never chosen.", 3)
    flags.integer("num_sentences", 3, "The most sentences in a summary.")
    groups.fine_tuning(flags)
    task_files.require(flags)


def run(flags: cli.Flags) -> None:
    from official_bert.checkpoints import metadata
    from official_bert.cli import streaming
    from official_bert.cli.job import Job
    from official_bert.io import raw_texts
    from official_bert.report import Mistake, Report
    from official_bert.tasks.summarization import rouge
    from official_bert.tasks.summarization.data import (
        ARTICLE_COLUMNS,
        Article,
        Documents,
        as_lines,
        encode_documents,
        read_articles,
    )
    from official_bert.tasks.summarization.head import SentenceScoring, summarize_all
    from official_bert.tokenization.sentence_ends import sentences_of

    job = Job(flags)
    kind = metadata.SUMMARIZATION
    length, count = (job.setting(name, (kind,)) for name in ("max_seq_length", "num_sentences"))
    job.model.check_input(length, text_pair=True)
    job.model.require_both_directions("a summarizer", "Start from another model.")
    tokenizer = job.model.tokenizer()

    def read(path: str, wanted: bool) -> list[Article]:
        return read_articles(path, flags.text_column, flags.label_column) if wanted else []

    def prepare(path: str, articles: list[Article]) -> tuple[Documents, list[list[str]]]:
        documents = encode_documents(tokenizer, sentences_of([a.text for a in articles]), length)
        if documents.truncated:
            log.info(
                f"{path}: {documents.truncated:,} of {len(articles):,} articles go on past "
                f"{length} tokens. Their later sentences cannot be chosen."
            )
        return documents, sentences_of([article.summary for article in articles])

    def oracles(documents: Documents, references: list[list[str]]) -> list[list[int]]:
        chosen = []
        with Progress("Finding the best sentences", len(references), "articles") as progress:
            for candidates, reference in zip(documents.candidates, references, strict=True):
                chosen.append(rouge.oracle(candidates, reference, count))
                progress.advance()
        return chosen

    training = read(flags.train_file, flags.do_train)
    dev = read(flags.eval_file, flags.do_eval or job.evaluates_while_training)
    if flags.do_predict:
        texts, total = raw_texts.open_texts(flags.predict_file, flags.text_column, ARTICLE_COLUMNS)
    job.describe(metadata.Metadata(kind, num_sentences=count), length)
    task = job.build(lambda bert: SentenceScoring(bert, length))
    scorer, predictor = (job.predictor(task, f"{use}_batch_size") for use in ("eval", "predict"))
    if dev:
        dev_set, references = prepare(flags.eval_file, dev)

    def dev_summaries(title: str | None = None) -> list[list[str]]:
        logits = scorer(dev_set.examples, title)["logits"]
        return [each["sentences"] for each in summarize_all(dev_set, logits, count)]

    def rouge_of(summaries: list[list[str]]) -> list[dict[str, float]]:
        return list(map(rouge.rouge, summaries, references))

    if training:
        train_set, wanted = prepare(flags.train_file, training)
        examples = train_set.labelled(oracles(train_set, wanted), length)
        job.fine_tune(
            task,
            examples,
            lambda: rouge.mean_rouge(rouge_of(dev_summaries()), "eval"),
            "eval_rouge2",
        )

    if flags.do_eval:
        summaries = dev_summaries("Evaluating")
        leads = [own[:count] for own in sentences_of([article.text for article in dev])]
        best = zip(dev_set.candidates, oracles(dev_set, references), strict=True)
        scores = {
            **rouge.mean_rouge(each := rouge_of(summaries), "eval"),
            **rouge.mean_rouge(rouge_of(leads), f"lead{count}"),
            **rouge.mean_rouge(rouge_of([[own[i] for i in ids] for own, ids in best]), "oracle"),
        }
        job.write_scores(scores)
        worst = [
            Mistake(
                dev[i].text, dev[i].summary, " ".join(summaries[i]), where=f"line {dev[i].line}"
            )
            for i in sorted(range(len(dev)), key=lambda index: each[index]["rouge1"])
        ]
        facts = {"Articles": f"{len(dev):,}"}
        job.write_report(Report("Summaries", scores, mistakes=worst, facts=facts), flags.eval_file)

    def summarize(chunk: list[raw_texts.RawText]) -> list[dict[str, Any]]:
        sentences = sentences_of([as_lines(row.text) for row in chunk])
        documents = encode_documents(tokenizer, sentences, length)
        found = summarize_all(documents, predictor(documents.examples)["logits"], count)
        return [{"line": row.line, **result} for row, result in zip(chunk, found, strict=True)]

    if flags.do_predict:
        streaming.write_predictions(job, texts(), total, summarize)

    job.export()


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
