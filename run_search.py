"""Builds an index of documents, and searches it by meaning.

run_search.py --index_dir=index --input_file=articles.csv
run_search.py --index_dir=index --query="how do I reset my password"
"""

from official_bert import cli
from official_bert.search.settings import SearchSettings

main = cli.script(__doc__, SearchSettings, "official_bert.search.command:run_search")

if __name__ == "__main__":
    raise SystemExit(main())
