"""Writes PyTorch's values and gradients for CAF and the AD-CoT loss, from the formulas as printed, in f64."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

CRATES = Path(__file__).parent.parent / "crates"
KERNELS = {"identity": lambda x: x, "relu": functional.relu, "elu_plus_one": lambda x: functional.elu(x) + 1}

Case = dict[str, Any]
TopK = list[tuple[int, float]]


def random(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).round(decimals=2).requires_grad_()


def encode(tensor: Tensor) -> dict[str, Any]:
    """JSON has no infinity, so null stands for minus infinity."""
    values = [None if value == -math.inf else float(f"{value:.8g}") for value in tensor.flatten().tolist()]
    return {"shape": list(tensor.shape), "values": values}


def caf_weights(query: Tensor, key: Tensor, kernel: str, scale: float | None) -> Tensor:
    """RoadSceneVQA's Eq. 4, with a scale on the similarities."""
    keys, width = key.shape[-2:]
    similarity = KERNELS[kernel](query) @ KERNELS[kernel](key).mT * (scale or 1 / (keys * math.sqrt(width)))
    return similarity - similarity.mean(-1, keepdim=True) + 1 / keys


def caf_case(kernel: str, queries: int, width: int, scale: float | None = None) -> Case:
    padding = torch.tensor([[0, 0, 0, 0, 0], [1, 0, 0, 1, 0], [1, 1, 1, 1, 1]], dtype=torch.bool)
    (batch, keys), heads, value_width = padding.shape, 2, width - 1
    query, key = random(batch, heads, queries, width), random(batch, heads, keys, width)
    value, upstream = random(batch, heads, keys, value_width), random(batch, heads, queries, value_width)

    weights = torch.zeros(batch, heads, queries, keys)
    for sample, valid in enumerate(~padding):
        if valid.any():
            weights[sample, :, :, valid] = caf_weights(query[sample], key[sample][:, valid], kernel, scale)
    output = weights @ value
    gradients = torch.autograd.grad(output, [query, key, value], upstream)
    return {
        "options": {"kernel": kernel, "scale": {"fixed": scale} if scale else "in_line"},
        "inputs": [encode(tensor) for tensor in (query, key, value)],
        "padding": padding.flatten().tolist(),
        "upstream": encode(upstream),
        "weights": encode(weights),
        "results": [encode(tensor) for tensor in (output, *gradients)],
    }


def top_k_divergence(log_q: Tensor, named: TopK) -> Tensor:
    tokens = [token for token, _ in named]
    others = [token for token in range(len(log_q)) if token not in tokens]
    p = torch.tensor([log_p for _, log_p in named]).exp()
    p = torch.cat([p, 1 - p.sum(0, keepdim=True)])
    return functional.kl_div(torch.cat([log_q[tokens], log_q[others].logsumexp(0, keepdim=True)]), p, reduction="sum")


def loss_case(
    teacher: str, rows: int, reduction: str, places: list[int | None] | None = None, scale: float = 1
) -> Case:
    """Eq. 6. With no `places`, the teacher's rows go with the labelled positions, as far as both reach."""
    labels = [None, 3, 10, None, 0, 7]
    hidden, head, log_sigma = random(len(labels), 5, scale=scale), random(11, 5), random(2, scale=0.5)
    log_q = (hidden @ head.T).log_softmax(-1)
    hard = [-log_q[position, label] for position, label in enumerate(labels) if label is not None]

    teacher_logits = torch.randn(rows, len(head))
    teacher_logits[:, 4] = -math.inf
    log_p = teacher_logits.log_softmax(-1).round(decimals=6)
    ranked = [sorted(enumerate(row), key=lambda pair: -pair[1]) for row in log_p.tolist()]
    top_k = [[(pairs[0][0], 0.0)] if teacher == "one_hot" else pairs[: 1 + row] for row, pairs in enumerate(ranked)]
    labelled = [position for position, label in enumerate(labels) if label is not None]
    soft = [
        functional.kl_div(log_q[position], log_p[row].exp(), reduction="sum")
        if teacher == "dense"
        else top_k_divergence(log_q[position], top_k[row])
        for row, position in enumerate(places or labelled[:rows])
        if position is not None
    ]

    reduce = torch.mean if reduction == "mean" else torch.sum
    losses = torch.stack([reduce(torch.stack(hard)), reduce(torch.stack(soft))])
    total = (losses / log_sigma.exp() ** 2).sum() + log_sigma.sum()
    gradients = torch.autograd.grad(total, [hidden, head, log_sigma])
    return {
        "reduction": reduction,
        "inputs": [encode(tensor) for tensor in (hidden, head, log_sigma)],
        "labels": labels,
        "teacher": {"Dense": encode(log_p)} if teacher == "dense" else {"TopK": top_k},
        "places": places,
        "results": [encode(tensor) for tensor in (total[None], losses[:1], losses[1:], *gradients)],
    }


def write(path: str, cases: list[Case]) -> None:
    (CRATES / path).write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    # Many narrow queries go through the state, and few wide ones through the weights.
    shapes = [(6, 3), (2, 5)]
    caf_cases = [caf_case(kernel, *shape) for kernel in KERNELS for shape in shapes]
    write("caf-attention/tests/caf/pytorch.jsonl", caf_cases + [caf_case("identity", *shape, 1.0) for shape in shapes])
    write(
        "adcot-loss/tests/loss/pytorch.jsonl",
        [
            loss_case("dense", 2, "mean"),
            loss_case("dense", 6, "sum"),
            loss_case("dense", 3, "mean", places=[3, None, 1], scale=30),
            loss_case("top_k", 3, "mean"),
            loss_case("top_k", 6, "sum"),
            loss_case("top_k", 4, "mean", places=[5, 0, None, 2], scale=30),
            loss_case("one_hot", 4, "sum"),
        ],
    )
