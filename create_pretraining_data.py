"""Turns raw text into pretraining records for run_pretraining.py.

  create_pretraining_data.py --init_checkpoint=google-bert/bert-base-uncased \\
      --input_file='corpus/*' --output_file=records/train --num_shards=8 \\
      --held_out_file=records/held_out

If it is stopped, the same command goes on from where it was.
"""

from official_bert import cli
from official_bert.corpus.settings import RecordSettings

main = cli.script(__doc__, RecordSettings, "official_bert.corpus.commands:create_pretraining_data")

if __name__ == "__main__":
    raise SystemExit(main())
