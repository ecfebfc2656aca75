"""transformers on PyTorch: dynamic padding, fused AdamW, its default fused attention."""

import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from prediction import Contender, contender, predictor
from protocol import serve
from torch.nn.functional import normalize, pad

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
HEADS = {
    "classifier": transformers.BertForSequenceClassification,
    "span": transformers.BertForQuestionAnswering,
    "pretraining": transformers.BertForPreTraining,
}


def updater(
    model: Any, learning_rate: float, steps: int, half: Any = None
) -> Callable[[Any], None]:
    """The 2018 recipe: decay, clipping, and a linear schedule with a tenth of warm-up."""
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def update(batch: Any) -> None:
        with torch.autocast(DEVICE, half, enabled=half is not None):
            loss = model(**on_device(batch)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return update


def on_device(tensors: Any) -> dict[str, Any]:
    return {name: torch.as_tensor(v).to(DEVICE, non_blocking=True) for name, v in tensors.items()}


def _tensors(workload: Any, batch: Any, width: int = 0) -> dict[str, Any]:
    """A batch as the model's arguments, on the host. A `width` is rounded up for tensor cores."""
    padding = width and 8 * math.ceil(width / 8) - len(batch["input_ids"][0])
    inputs = {name: pad(torch.tensor(batch[name]), (0, padding)) for name in workload["inputs"]}
    targets = {name: torch.tensor(values) for name, values in batch["targets"].items()}
    if workload["head"] == "pretraining":
        ids = torch.where(targets["masked_lm_weights"] > 0, targets["masked_lm_ids"], -100)
        labels = torch.full_like(inputs["input_ids"], -100)
        targets = {
            "labels": labels.scatter(1, targets["masked_lm_positions"], ids),
            "next_sentence_label": targets["next_sentence_labels"],
        }
    return {**inputs, **targets}


def train(workload: Any) -> Contender:
    model = HEADS[workload["head"]].from_pretrained(workload["model"]).to(DEVICE)
    first = on_device({name: workload["rounds"][0][name][:2] for name in workload["inputs"]})
    with torch.no_grad():
        output = model.bert(**first).last_hidden_state[:, 0].tolist()
    update = updater(model.train(), 5e-5, 1000, HALF_TYPES.get(workload["dtype"]))
    return output, lambda batch: update(_tensors(workload, batch))


def steps(workload: Any) -> Contender:
    """A model with random weights, at its fastest. A round is a number of steps."""
    torch.set_float32_matmul_precision("high")  # TF32, which XLA uses too
    sizes = {n: v for n, v in workload["config"].items() if hasattr(transformers.BertConfig(), n)}
    with torch.device(DEVICE):
        model = HEADS[workload["head"]](
            transformers.BertConfig(**sizes, attn_implementation="sdpa")
        )
    widths = [len(batch["input_ids"][0]) for batch in workload["batches"]]
    if workload["compile"]:  # for one shape
        model.compile(mode=workload["compile"], dynamic=False)
    batches = [
        _tensors(workload, batch, max(widths) if workload["compile"] else width)
        for batch, width in zip(workload["batches"], widths, strict=True)
    ]
    if DEVICE == "cuda":
        batches = [{name: tensor.pin_memory() for name, tensor in b.items()} for b in batches]
    update = updater(model.train(), 5e-5, 1000, HALF_TYPES.get(workload["dtype"]))

    def run(count: int) -> None:
        for index in range(count):
            update(batches[index % len(batches)])

    run(3)  # compiles, and records CUDA graphs
    return None, run


def multiply(workload: Any) -> Contender:
    left, right = (torch.randn(shape, device=DEVICE) for shape in workload["shapes"])
    return None, lambda count: [(left @ right).shape for _ in range(count)]


def predict(workload: Any) -> Contender:
    kind = transformers.BertModel if workload["embeds"] else HEADS["classifier"]
    model = kind.from_pretrained(workload["model"]).eval().to(DEVICE)

    @torch.inference_mode()
    def forward(inputs: Any) -> Any:
        output = model(**(tensors := on_device(inputs)))[0]
        if workload["embeds"]:
            output = normalize((output * tensors["attention_mask"][..., None]).sum(1), dim=1)
        return output.cpu().numpy()

    return predictor(workload, [lambda batches: list(map(forward, batches))], (16, 32))


def sentence_transformer(workload: Any) -> Contender:
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(workload["model"], device=DEVICE)
    model.max_seq_length = workload["max_seq_length"]
    return contender(workload, model.encode)


def wait_for_gpu() -> int:
    if DEVICE == "cpu":
        return 0
    torch.cuda.synchronize()
    return torch.cuda.max_memory_allocated()


if __name__ == "__main__":
    kinds = (train, steps, multiply, predict, sentence_transformer)
    serve({kind.__name__: kind for kind in kinds}, wait_for_gpu)
