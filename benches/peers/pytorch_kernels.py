"""Times one case of the kernel benchmark in PyTorch, and prints the better of eager and compiled as JSON."""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# The Rust side repeats by the same rule.
REPEAT_SECONDS = 0.4
MIN_REPEATS = 3
LONG_RUN_SECONDS = 8.0

Figures = dict[str, float]


def caf(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The centred form, in the cheaper order."""
    queries, (keys, width) = query.shape[-2], key.shape[-2:]
    scale = 1 / (keys * math.sqrt(width))
    mean_value = value.mean(-2, keepdim=True)
    key, value = key - key.mean(-2, keepdim=True), value - mean_value
    if 2 * queries * keys < width * (queries + keys):
        return mean_value + ((query * scale) @ key.mT) @ value
    return mean_value + query @ (key.mT @ value * scale)


def loss(hidden: Tensor, head: Tensor, tokens: Tensor, log_p: Tensor) -> Tensor:
    """Cross-entropy on each position's first token, plus KL from a top-k teacher with a rest bucket."""
    log_q = (hidden @ head.T).float().log_softmax(-1).gather(-1, tokens)
    p = log_p.exp()
    rest_p, rest_q = 1 - p.sum(-1), 1 - log_q.exp().sum(-1)
    return -log_q[:, 0].sum() + (p * (log_p - log_q)).sum() + (rest_p * (rest_p / rest_q).log()).sum()


def best_time(prepare: Callable[[], Any], run: Callable[[Any], Any], warm_up: bool) -> float:
    """The shortest time of `run`, in milliseconds."""

    def wait() -> None:
        if torch.get_default_device().type == "cuda":
            torch.cuda.synchronize()

    def once() -> float:
        argument = prepare()
        wait()
        start = time.perf_counter()
        _result = run(argument)
        wait()
        return time.perf_counter() - start

    if warm_up:
        once()
    times = [once()]
    start = time.perf_counter()
    while times[0] < LONG_RUN_SECONDS and (len(times) < MIN_REPEATS or time.perf_counter() - start < REPEAT_SECONDS):
        times.append(once())
    return min(times) * 1e3


def time_caf(case: dict[str, int], compiled: bool) -> Figures:
    function = torch.compile(caf, dynamic=False) if compiled else caf
    rows = [case["queries"], case["keys"], case["keys"]]
    inputs = [torch.randn(1, case["heads"], count, case["width"], requires_grad=True) for count in rows]
    ones = torch.ones_like(inputs[0])
    with torch.no_grad():
        forward = best_time(lambda: None, lambda _: function(*inputs), compiled)
    backward = best_time(lambda: function(*inputs), lambda out: torch.autograd.grad(out, inputs, ones), compiled)
    return {"caf_forward": forward, "caf_backward": backward}


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def time_loss(case: dict[str, int], compiled: bool) -> Figures:
    function = torch.compile(loss, dynamic=False) if compiled else loss
    positions, width, vocabulary, top_k = (case[name] for name in ("positions", "width", "vocabulary", "top_k"))
    inputs = [torch.randn(positions, width), torch.randn(vocabulary, width) / math.sqrt(width)]
    hidden, head = (tensor.requires_grad_() for tensor in inputs)
    tokens = (torch.arange(positions)[:, None] * 7919 + torch.arange(top_k) * 1009) % vocabulary
    log_p = torch.full((positions, top_k), math.log(0.9 / top_k), dtype=torch.float32)

    def step(_: None) -> tuple[Tensor, ...]:
        return torch.autograd.grad(function(hidden, head, tokens, log_p), inputs)

    if compiled:
        step(None)  # The compiler's own memory is not counted.
    if hidden.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        milliseconds = best_time(lambda: None, step, warm_up=True)
        working = torch.cuda.max_memory_allocated() - before - hidden.nbytes - head.nbytes
        return {"loss_time": milliseconds, "loss_memory": working / 1e6}
    if sys.platform != "linux":
        return {"loss_time": best_time(lambda: None, step, warm_up=False)}
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the record of the peak.
    before = peak_bytes()
    milliseconds = best_time(lambda: None, step, warm_up=False)
    working = peak_bytes() - before - hidden.nbytes - head.nbytes
    return {"loss_time": milliseconds, "loss_memory": working / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=json.loads)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--eager-only", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.device != "cpu":  # Setting a default device slows every call a little.
        torch.set_default_device(arguments.device)
        torch.set_default_dtype(torch.bfloat16)

    measure = time_caf if arguments.case["kind"] == "caf" else time_loss
    eager = measure(arguments.case, False)
    compiled = eager if arguments.eager_only else measure(arguments.case, True)
    print(f"PyTorch {torch.__version__}: eager {eager}, compiled {compiled}", file=sys.stderr)
    print(json.dumps({name: min(eager[name], compiled[name]) for name in eager}))


if __name__ == "__main__":
    main()
