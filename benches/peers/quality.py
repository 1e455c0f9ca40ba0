"""Prints what each precision costs: accuracy on single choices, and the options' KL divergence from those in f32.

    python benches/peers/quality.py ROADVQA MODEL OUT DATASET...

llama.cpp cannot be held to one tile, nor to our prompt. So its 4-bit decoder is run by roadvqa, as an adapter in f32.
That spares it the rounding of the vision encoder and of each layer's inputs, which our own rows include.
"""

import argparse
import json
import math
import subprocess
from pathlib import Path
from statistics import mean, stdev

import gguf
import torch
from huggingface_hub import hf_hub_download
from llama_setup import build, convert
from safetensors.numpy import save_file
from safetensors.torch import load_file

Samples = dict[str, dict[str, str]]


def gather(datasets: list[Path], path: Path) -> Samples:
    """Writes the single choices to one file, with their dataset as their category."""
    samples = {}
    for dataset in datasets:
        for sample in map(json.loads, dataset.read_text().splitlines()):
            if sample.get("options") and len(sample["answers"]) == 1:
                images = [str((dataset.parent / name).resolve()) for name in sample.get("images", [])]
                name = f"{dataset.stem}-{sample['id']}"
                samples[name] = sample | {"id": name, "images": images, "category": dataset.stem}
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples.values()))
    return samples


def round_as_llama_cpp(model: str, folder: Path) -> None:
    """Saves the decoder's matrices, each rounded to the type that llama-quantize gave it."""
    build()
    types = {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(convert(model, "int4", "medium")[0]).tensors}
    names, rounded = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(types)), {}
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        if tensor.ndim == 2 and ("text_model" in name or "lm_head" in name):
            kind = types[names.get_name(name.replace("text_model.", ""), [".weight"])]
            rounded[name] = gguf.dequantize(gguf.quantize(tensor.to(torch.float32).numpy(), kind), kind)
    folder.mkdir(exist_ok=True)
    save_file(rounded, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))


def divergence(exact: list[float], rounded: list[float]) -> float:
    return sum(p * math.log(p / max(q, 1e-6)) for p, q in zip(exact, rounded, strict=True) if p > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roadvqa")
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    samples = gather(args.datasets, dataset := args.out / "samples.jsonl")
    round_as_llama_cpp(args.model, adapter := args.out / "adapter")
    runs = {precision: [f"--precision={precision}"] for precision in ["f32", "int8", "int4"]}
    runs["q4_0"] = ["--precision=f32", f"--adapter={adapter}"]

    print("| Weights | Questions | Count | Accuracy | KL, with its standard error |\n| --- | --- | --: | --: | --: |")
    found = {}
    for name, flags in runs.items():
        flags += [f"--model={args.model}", f"--dataset={dataset}", f"--feature-cache={args.out / 'features'}"]
        command = [args.roadvqa, "eval", f"--out={args.out / name}", "--score-options", "--detail=low", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        lines = map(json.loads, (args.out / name / "predictions.jsonl").read_text().splitlines())
        found[name] = {line["id"]: line for line in lines}
        for category in [dataset.stem for dataset in args.datasets] + ["all"]:
            ids = [key for key, sample in samples.items() if category in (sample["category"], "all")]
            accuracy = mean(found[name][key]["choices"] == samples[key]["answers"] for key in ids)
            kl = [divergence(found["f32"][key]["probabilities"], found[name][key]["probabilities"]) for key in ids]
            error = stdev(kl) / math.sqrt(len(kl))
            print(
                f"| {name} | {category} | {len(ids)} | {100 * accuracy:.1f} | {mean(kl):.4f} ± {error:.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
