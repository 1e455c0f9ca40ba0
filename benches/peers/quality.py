"""Prints what each precision costs in accuracy, and the KL divergence of its option probabilities from f32's.

    python benches/peers/quality.py ROADVQA MODEL OUT DATASET...

llama.cpp runs at four bits, and is held against the same f32 run.
"""

import argparse
import json
import math
import os
import subprocess
from pathlib import Path
from statistics import mean

from llama_ask import serve


def evaluate(roadvqa: str, dataset: Path, out: Path, flags: list[str]) -> tuple[float, dict[str, list[float]]]:
    """The accuracy on single choices, and each one's probabilities."""
    if not (out / "scores.json").exists():
        common = ["--dataset", str(dataset), "--out", str(out), "--score-options", "--detail=low", "--max-tokens=1"]
        subprocess.run([roadvqa, "eval", *common, "--metrics=exact_match", *flags], check=True, stdout=subprocess.DEVNULL)
    predictions = map(json.loads, (out / "predictions.jsonl").read_text().splitlines())
    probabilities = {line["id"]: line["probabilities"] for line in predictions if line.get("probabilities")}
    return json.loads((out / "scores.json").read_text())["overall"]["single_accuracy"], probabilities


def divergence(exact: list[float], rounded: list[float]) -> float:
    return sum(p * math.log(p / max(q, 1e-6)) for p, q in zip(exact, rounded, strict=True) if p > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roadvqa")
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--precisions", nargs="+", default=["bf16", "int8", "int4"])
    args = parser.parse_args()

    for dataset in args.datasets:
        runs, folder = {}, args.out / dataset.stem
        for precision in ["f32", *args.precisions]:
            flags = ["--model", args.model, "--precision", precision, "--feature-cache", str(args.out / "features")]
            runs[precision] = evaluate(args.roadvqa, dataset, folder / precision, flags)
        with serve(args.model, "int4", "low", os.cpu_count() or 1) as (url, _):
            flags = ["--endpoint", url, "--concurrency=1"]
            runs["llama.cpp Q4_0"] = evaluate(args.roadvqa, dataset, folder / "llama.cpp", flags)
        exact = runs["f32"][1]
        for name, (accuracy, found) in runs.items():
            kl = mean(divergence(exact[sample], found[sample]) for sample in found)
            print(f"| {dataset.stem} | {name} | {len(found)} | {100 * accuracy:.1f} | {kl:.4f} |")


if __name__ == "__main__":
    main()
