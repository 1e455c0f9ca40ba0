"""Trains the tiny checkpoints with transformers and PEFT, and writes what vlm-train must reproduce.

With `--check ROADVQA` it goes the other way: PEFT loads an adapter of ours, and transformers a merged checkpoint.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from smolvlm import FIXTURES as MODELS
from smolvlm import open_on_white, repeated

FIXTURES = Path(__file__).parents[1] / "crates/vlm-train/tests/fixtures"
FAMILIES = ["tiny-smolvlm", "tiny-qwen", "tiny-llava", "tiny-internvl", "tiny-qwen3-vl", "tiny-internvl3_5"]
TEXT_FAMILIES = ["tiny-llama", "tiny-qwen2", "tiny-qwen3"]
TRAINED = r".*(model\.layers\..*_proj|connector.*proj|projector\.linear_.|\.merger\.(mlp\.[02]|linear_fc.))"
SIZES = {"wide.png": (70, 30), "tall.png": (21, 45)}
SAMPLES: list[dict[str, Any]] = [
    {"question": "Wet?", "images": ["wide.png"], "answers": ["Yes"]},
    {"question": "Who goes first?", "images": ["tall.png"], "options": ["Bus", "Car"], "answers": ["B"]},
    {"question": "No picture?", "answers": ["None at all."]},
    {"question": "Alike?", "images": ["tall.png", "wide.png"], "answers": ["No"]},
    {"question": "Lit?", "images": ["tall.png"], "answers": ["Dimly"]},
    {"question": "Dry?", "images": ["wide.png"], "answers": ["No"]},
]
BATCH, STEPS, RATE = 3, 20, 3e-3


def load(folder: Path) -> Any:
    is_text = "vision_config" not in (folder / "config.json").read_text()
    kind = transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForImageTextToText
    return kind.from_pretrained(folder, dtype=torch.float32)


def encode(family: str, sample: dict[str, Any], end: int | None = None) -> Any:
    """The prompt. Given the end token, also the reply, which alone has labels."""
    question, reply = sample["question"], sample["answers"][0]
    if options := sample.get("options"):
        listing = "".join(f"{letter}. {option}\n" for letter, option in zip("AB", options, strict=True))
        question, reply = f"{question}\nChoices:\n{listing}Answer with the letter.", f"Answer: {reply}"
    processor = tokenizer = transformers.AutoProcessor.from_pretrained(MODELS / family)
    content: Any = question
    media = {}
    if family not in TEXT_FAMILIES:
        pillow = getattr(transformers, type(processor.image_processor).__name__.removesuffix("Pil") + "Pil")
        processor.image_processor, tokenizer = pillow.from_pretrained(MODELS / family), processor.tokenizer
        images = [Image.open(FIXTURES / name) for name in sample.get("images", [])]
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": question}]
        media = {"images": [images]} if images else {}
    turns = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    if end is None:
        return processor(text=[text], **media, return_tensors="pt")
    reply = ("" if text[-1].isspace() else " ") + reply + tokenizer.decode(end)
    inputs = processor(text=[text + reply], **media, return_tensors="pt")
    inputs["labels"] = inputs["input_ids"].clone()
    inputs["labels"][:, : -len(tokenizer(reply)["input_ids"])] = -100
    return inputs


def train(family: str, model: Any) -> tuple[list[float], dict[str, torch.Tensor]]:
    """Each step's loss, and the first step's gradients after clipping."""
    samples = [encode(family, sample, model.generation_config.eos_token_id) for sample in SAMPLES]
    named = {name: value for name, value in model.named_parameters() if value.requires_grad}
    groups = [
        {"params": [value for value in named.values() if value.ndim > 1], "weight_decay": 0.05},
        {"params": [value for value in named.values() if value.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, lr=RATE)
    schedule = transformers.get_cosine_schedule_with_warmup(optimiser, 2, STEPS)
    losses: list[float] = []
    for step in range(STEPS):
        batch = samples[step * BATCH % len(samples) :][:BATCH]
        counts = [int((inputs["labels"] != -100).sum()) for inputs in batch]
        sums = [model(**inputs).loss * count for inputs, count in zip(batch, counts, strict=True)]
        loss = torch.stack(sums).sum() / sum(counts)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(named.values(), 1.0)
        if not losses:
            gradients = {name.replace(".default", ""): value.grad.clone() for name, value in named.items()}
        losses.append(loss.item())
        optimiser.step()
        schedule.step()
    return losses, gradients


def write_fixtures() -> None:
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for name, size in SIZES.items():
        repeated(open_on_white(MODELS / "noise.png"), *size).save(FIXTURES / name)
    (FIXTURES / "samples.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in SAMPLES))
    texts = [{key: value for key, value in sample.items() if key != "images"} for sample in SAMPLES]
    (FIXTURES / "texts.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in texts))

    for family in FAMILIES + TEXT_FAMILIES:
        torch.manual_seed(0)
        # With B not zero, A has a gradient from the first step on.
        config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=TRAINED, init_lora_weights=False)
        model, folder = peft.get_peft_model(load(MODELS / family), config), FIXTURES / family
        model.peft_config["default"].base_model_name_or_path = family
        model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink()
        with torch.no_grad():
            logits = model(**encode(family, SAMPLES[0])).logits[0, -1, ::7].tolist()
        lora, gradients = train(family, model)
        save_file(gradients, folder / "gradients.safetensors")

        model = load(MODELS / family)
        for name, value in model.named_parameters():
            in_decoder = family in TEXT_FAMILIES or re.search("text_model|language_model|lm_head", name)
            value.requires_grad = bool(in_decoder or re.fullmatch(TRAINED, name.rsplit(".", 1)[0]))
        expected = {"logits": logits, "lora": lora, "full": train(family, model)[0]}
        (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def check(roadvqa: str) -> None:
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            adapter, merged = Path(folder, "adapter"), Path(folder, "merged")
            (config := Path(folder, "config.toml")).write_text("learning_rate = 0.02")
            flags = ["--model", str(MODELS / family), "--precision", "f32", "--detail", "high"]
            data = ["--dataset", str(FIXTURES / "samples.jsonl"), "--config", str(config)]
            subprocess.run([roadvqa, "train", *flags, *data, "--out", str(adapter)], check=True, capture_output=True)
            subprocess.run([roadvqa, "merge", "--adapter", str(adapter), "--out", str(merged)], check=True)
            models = [
                load(MODELS / family),
                peft.PeftModel.from_pretrained(load(MODELS / family), adapter),
                load(merged),
            ]
            with torch.no_grad():
                base, adapted, folded = (model(**encode(family, SAMPLES[0])).logits for model in models)
            moved, apart = (adapted - base).abs().max(), (adapted - folded).abs().max()
            print(f"{family}: the adapter moves logits by {moved:.2f} in PEFT; the merged model differs by {apart:.1e}")
            assert moved > 0.1 and apart < 1e-4


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="ROADVQA")
    if program := parser.parse_args().check:
        check(program)
    else:
        write_fixtures()
