"""Serves a model over HTTP, from raw text.

  serve_model.py --init_checkpoint=sst2 --port=8501 --model_name=bert

Routes:
  /                          a page to try the model; /docs describes every route
  /v1/models/bert:predict    TF Serving's REST protocol, with its status and metadata
  /v1/embeddings             OpenAI's protocol
  /v1/rerank, /v1/search     documents by relevance, from the request or from --index_dir
  /health, /ready, /metrics  for a load balancer and for Prometheus

If OFFICIAL_BERT_API_KEY is set, a request must send it as "Authorization: Bearer KEY".
"""

from official_bert import cli
from official_bert.server.settings import ServerSettings

main = cli.script(__doc__, ServerSettings, "official_bert.server.command:serve_model")

if __name__ == "__main__":
    raise SystemExit(main())
