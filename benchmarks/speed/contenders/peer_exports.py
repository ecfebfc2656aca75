"""Makes the files that the peers run: `peer_exports.py MODEL embed|classify FOLDER`.

A classifier gets a random head, which is as fast as a trained one.
"""

import math
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from prediction import INPUTS


def fusable_attention(_: Any, query: Any, key: Any, value: Any, bias: Any, **__: Any) -> Any:
    """ONNX Runtime's optimizer does not recognise transformers' own, which scales by a product."""
    scores = query @ key.transpose(2, 3) / math.sqrt(int(query.shape[-1])) + bias
    return (scores.softmax(-1) @ value).transpose(1, 2), None


class Answers(torch.nn.Module):
    """Logits, or the normalised mean of the tokens. The mask has the form that fusions look for."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, segments: Any) -> Any:
        bert = self.model.base_model
        bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        hidden = bert.encoder(bert.embeddings(ids, segments), attention_mask=bias)[0]
        if bert is not self.model:
            return self.model.classifier(bert.pooler(hidden))
        sums = (hidden * mask.unsqueeze(2)).sum(1)
        return sums / (sums * sums).sum(1, keepdim=True).sqrt()


def main(name: str, use: str, folder: Path) -> None:
    torch.manual_seed(0)
    transformers.AttentionInterface.register("fusable", fusable_attention)
    kind = transformers.BertModel if use == "embed" else transformers.BertForSequenceClassification
    model = kind.from_pretrained(name, attn_implementation="fusable").eval()
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    padded = torch.tensor([[1, 1, 1], [1, 1, 0]])
    plain, fused, int8 = (str(folder / f"{form}.onnx") for form in ("plain", "fused", "int8"))
    torch.onnx.export(
        Answers(model).eval(),
        (padded.clone(), padded.clone(), padded.clone()),
        plain,
        input_names=INPUTS,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
        dynamo=False,
    )
    sizes = model.config.num_attention_heads, model.config.hidden_size
    optimized = optimizer.optimize_model(plain, "bert", *sizes, opt_level=0)
    counts = optimized.get_fused_operator_statistics()
    assert counts["Attention"] == model.config.num_hidden_layers, f"Not all is fused: {counts}"
    optimized.save_model_to_file(fused)
    quantization.quantize_dynamic(fused, int8, extra_options={"DefaultTensorType": 1})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
