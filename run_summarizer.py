"""Fine-tunes, evaluates and runs BERTSUM, which summarizes a text by choosing its best sentences.

With --abstractive, a decoder writes the summary, and any table of sources and targets trains it.

  run_summarizer.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train.csv --eval_file=validation.csv --output_dir=summarizer
"""

from official_bert import cli
from official_bert.tasks.summarization.settings import SummarizationSettings

main = cli.script(__doc__, SummarizationSettings)

if __name__ == "__main__":
    raise SystemExit(main())
