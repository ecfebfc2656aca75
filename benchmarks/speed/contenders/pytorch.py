"""transformers on PyTorch: dynamic padding, fused AdamW, its default fused attention."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from prediction import predictor
from protocol import serve

Contender = tuple[Any, Callable[[Any], Any]]

HEADS = {
    "classifier": transformers.BertForSequenceClassification,
    "span": transformers.BertForQuestionAnswering,
    "pretraining": transformers.BertForPreTraining,
}


def updater(model: Any, learning_rate: float, steps: int) -> Callable[[Any], None]:
    """The 2018 recipe: decay, clipping, and a linear schedule with a tenth of warm-up."""
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def update(batch: Any) -> None:
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return update


def train(workload: Any) -> Contender:
    model = HEADS[workload["head"]].from_pretrained(workload["model"])
    first = {name: torch.tensor(workload["rounds"][0][name][:2]) for name in workload["inputs"]}
    with torch.no_grad():
        output = model.bert(**first).last_hidden_state[:, 0].tolist()
    update = updater(model.train(), 5e-5, 1000)

    def step(batch: Any) -> None:
        inputs = {name: torch.tensor(batch[name]) for name in workload["inputs"]}
        targets = {name: torch.tensor(values) for name, values in batch["targets"].items()}
        if workload["head"] == "pretraining":
            ids = torch.where(targets["masked_lm_weights"] > 0, targets["masked_lm_ids"], -100)
            labels = torch.full_like(inputs["input_ids"], -100)
            targets = {
                "labels": labels.scatter(1, targets["masked_lm_positions"], ids),
                "next_sentence_label": targets["next_sentence_labels"],
            }
        update({**inputs, **targets})

    return output, step


def multiply(workload: Any) -> Contender:
    left, right = (torch.randn(shape) for shape in workload["shapes"])
    return None, lambda count: [(left @ right).shape for _ in range(count)]


def load(workload: Any) -> Any:
    kind = transformers.BertModel if workload["embeds"] else HEADS["classifier"]
    return kind.from_pretrained(workload["model"]).eval()


def predict(workload: Any) -> Contender:
    model = load(workload)

    @torch.inference_mode()
    def forward(inputs: Any) -> Any:
        return model(**{name: torch.from_numpy(v) for name, v in inputs.items()})[0].numpy()

    return predictor(workload, forward)


if __name__ == "__main__":
    serve({kind.__name__: kind for kind in (train, multiply, predict)})
