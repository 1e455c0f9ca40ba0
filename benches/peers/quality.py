"""Prints what each precision costs: accuracy on single choices, and the options' KL divergence from exact weights'.

    python benches/peers/quality.py ROADVQA MODEL OUT DATASET... [--peer]

llama.cpp cannot be held to one tile, so with --peer only questions without a picture are asked. It is compared with its
own run in bf16, which holds these checkpoints exactly.
"""

import argparse
import json
import math
import os
import subprocess
from pathlib import Path
from statistics import mean

from llama_ask import serve

Result = tuple[float, dict[str, list[float]]]


def gather(args: argparse.Namespace) -> Path:
    samples = []
    for dataset in args.datasets:
        for sample in map(json.loads, dataset.read_text().splitlines()):
            sample["images"] = [str((dataset.parent / name).resolve()) for name in sample.get("images", [])]
            if sample.get("options") and len(sample["answers"]) == 1 and not (args.peer and sample["images"]):
                samples.append(sample)
    args.out.mkdir(parents=True, exist_ok=True)
    path: Path = args.out / "samples.jsonl"
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return path


def evaluate(roadvqa: str, dataset: Path, name: str, flags: list[str]) -> Result:
    out = dataset.parent / name
    if not (out / "scores.json").exists():
        command = [roadvqa, "eval", f"--dataset={dataset}", f"--out={out}", "--score-options", "--detail=low", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    predictions = map(json.loads, (out / "predictions.jsonl").read_text().splitlines())
    probabilities = {line["id"]: line["probabilities"] for line in predictions}
    return json.loads((out / "scores.json").read_text())["overall"]["accuracy"], probabilities


def divergence(exact: list[float], rounded: list[float]) -> float:
    return sum(p * math.log(p / max(q, 1e-6)) for p, q in zip(exact, rounded, strict=True) if p > 0)


def report(name: str, exact: Result, rounded: Result) -> None:
    accuracy, found = rounded
    kl = mean(divergence(exact[1][sample], found[sample]) for sample in found)
    print(f"| {name} | {len(found)} | {100 * accuracy:.1f} | {kl:.4f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roadvqa")
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    dataset, ours, theirs = gather(args), {}, {}

    for precision in ["f32", "int8", "int4"]:
        flags = ["--model", args.model, "--precision", precision, f"--feature-cache={args.out / 'features'}"]
        ours[precision] = evaluate(args.roadvqa, dataset, precision, flags)
        report(precision, ours["f32"], ours[precision])
    for precision in ["bf16", "int8", "int4"] if args.peer else []:
        with serve(args.model, precision, "medium", os.cpu_count() or 1) as (url, _):
            flags = ["--endpoint", url, "--concurrency=1"]
            theirs[precision] = evaluate(args.roadvqa, dataset, f"llama-{precision}", flags)
        report(f"llama.cpp {precision}", theirs["bf16"], theirs[precision])


if __name__ == "__main__":
    main()
