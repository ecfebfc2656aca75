"""Learns a WordPiece vocabulary from a corpus, or extends a model's own.

  create_vocab.py --input_file='corpus/*' --output_file=vocab.txt --vocab_size=30000

  create_vocab.py --input_file='corpus/*' --output_file=vocab.txt --num_new_pieces=2000 \\
      --init_checkpoint=google-bert/bert-base-uncased

Train with an extended vocabulary by giving --vocab_file=vocab.txt --grow_embeddings.
"""

from official_bert import cli
from official_bert.corpus.settings import VocabularySettings

main = cli.script(__doc__, VocabularySettings, "official_bert.corpus.commands:create_vocab")

if __name__ == "__main__":
    raise SystemExit(main())
