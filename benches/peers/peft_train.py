"""Times LoRA training in transformers with PEFT, on what `roadvqa train` does.

`prepare` writes a dataset and the vision encoder's features, in a process of its own so that its memory is not counted.
With --text, the samples have a long question and no picture, which suits every family.
"""

import argparse
import json
import time
from pathlib import Path

import peft
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

QUESTION = "What should the driver do next?"
OPTIONS = ["Overtake the truck at once", "Stay behind the truck", "Stop at the side of the road", "Sound the horn"]
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
TRAINED = r".*((text|language)_model\.layers\..*_proj|connector.*proj)"


def prepare_text(args: argparse.Namespace) -> None:
    processor, question = AutoProcessor.from_pretrained(args.model), " ".join([QUESTION] * 12)
    sample = {"question": question, "answers": [OPTIONS[1]]}
    (args.folder / "samples.jsonl").write_text((json.dumps(sample) + "\n") * args.batch * args.steps)
    turn = [{"role": "user", "content": [{"type": "text", "text": question}]}]
    prompt = processor.apply_chat_template(turn, add_generation_prompt=True)
    # The full stop stands for the token that ends a turn.
    reply = OPTIONS[1] + "."
    tokens = processor.tokenizer(prompt + reply, return_tensors="pt")["input_ids"]
    torch.save((tokens, len(processor.tokenizer(reply)["input_ids"]), None), args.folder / "cached.pt")


def prepare(args: argparse.Namespace) -> None:
    if args.text:
        return prepare_text(args)
    sample = {"question": QUESTION, "images": [str(args.image.resolve())], "options": OPTIONS, "answers": ["B"]}
    (args.folder / "samples.jsonl").write_text((json.dumps(sample) + "\n") * args.batch * args.steps)

    processor, model = (
        AutoProcessor.from_pretrained(args.model),
        AutoModelForImageTextToText.from_pretrained(args.model),
    )
    listing = "".join(f"{letter}. {option}\n" for letter, option in zip("ABCD", OPTIONS, strict=True))
    content = [{"type": "image"}, {"type": "text", "text": f"{QUESTION}\nChoices:\n{listing}Answer with the letter."}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    reply, picture = " Answer: B<end_of_utterance>", Image.open(args.image)
    inputs = processor(text=prompt + reply, images=[picture], size={"longest_edge": 512}, return_tensors="pt")
    with torch.no_grad():
        features = model.model.vision_model(inputs["pixel_values"][0].to(model.dtype)).last_hidden_state
    torch.save((inputs["input_ids"], len(processor.tokenizer(reply)["input_ids"]), features), args.folder / "cached.pt")
    print("{}")


def train(args: argparse.Namespace) -> None:
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=DTYPES[args.precision]).to(args.device)
    model.model.vision_model = None
    peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules=TRAINED))
    trained = [value for value in model.parameters() if value.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=3e-4, weight_decay=0.05, fused=True)

    times = []
    for _ in range(args.steps):
        started = time.perf_counter()
        tokens, supervised, features = torch.load(args.folder / "cached.pt", map_location=args.device)
        tokens = tokens.repeat(args.batch, 1)
        inputs = {"input_ids": tokens[:, :-1]}
        if features is not None:
            inputs["image_hidden_states"] = model.model.connector(features.to(model.dtype).repeat(args.batch, 1, 1))
        # Only the reply's positions go through the head, which transformers' own loss would not ensure.
        logits = model(**inputs, logits_to_keep=supervised, use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, -supervised:].flatten()).backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        norm.item()  # Waits for a GPU.
        times.append(time.perf_counter() - started)
    # The first step warms up.
    print(json.dumps({"seconds": sum(times[1:]) * args.steps / (args.steps - 1)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["prepare", "train"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--image", type=Path, default=Path("examples/assets/road.png"))
    parser.add_argument("--precision", choices=DTYPES, default="bf16")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--text", action="store_true")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()
    {"prepare": prepare, "train": train}[arguments.action](arguments)
