"""Fine-tunes, evaluates and runs a tagger of named entities or parts of speech.

  run_tagger.py --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=eng.train --eval_file=eng.testa --output_dir=ner
  run_tagger.py --output_dir=ner --do_predict --predict_file=news.txt
"""

from official_bert import cli
from official_bert.tasks.tagging.settings import TaggingSettings

main = cli.script(__doc__, TaggingSettings)

if __name__ == "__main__":
    raise SystemExit(main())
