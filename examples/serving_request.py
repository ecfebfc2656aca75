"""Asks TF Serving over REST. Each NAME=TEXT is one input of the model.

python examples/serving_request.py http://localhost:8501/v1/models/bert text="A fine film."
"""

import json
import sys
import urllib.request

address, *inputs = sys.argv[1:]
instance = dict(each.split("=", 1) for each in inputs)
body = json.dumps({"instances": [instance]}).encode()

request = urllib.request.Request(f"{address}:predict", body, {"Content-Type": "application/json"})
with urllib.request.urlopen(request, timeout=60) as response:
    print(json.dumps(json.load(response)["predictions"][0], ensure_ascii=False))
