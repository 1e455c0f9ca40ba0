"""Writes what transformers makes of SmolVLM-256M, for vlm-core's parity tests."""

import argparse
import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

FIXTURES = Path(__file__).parents[1] / "crates/vlm-core/tests/fixtures"
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LONGEST_EDGE = {"low": 512, "medium": 1024, "high": 2048}
CROSSING, JUNCTION = "odd/zebra-crossing-16bit.png", "odd/green-light-alpha.png"
DESCRIBE = "Describe this picture in as much detail as you can."

# A picture is a PNG repeated or cropped to a size, so that both sides start from the same pixels.
CASES: list[tuple[str, list[Any]]] = [
    ("low", [(CROSSING, 640, 360), DESCRIBE]),
    ("low", [(JUNCTION, 512, 512), DESCRIBE]),
    ("low", [(CROSSING, 31, 17), DESCRIBE]),
    ("low", [(JUNCTION, 1920, 1080), "Is 30 mph (48.3 km/h) safe here?  12 cars wait.\n\nExplain why, café-style 🚦."]),
    ("low", [(CROSSING, 9, 2000), DESCRIBE]),
    ("low", [(JUNCTION, 700, 2400), DESCRIBE]),
    ("low", ["Compare these in detail: ", (CROSSING, 400, 300), " and ", (JUNCTION, 300, 400)]),
    ("low", ["Explain at length why drivers stop at a red light."]),
    ("medium", [(JUNCTION, 1001, 333), DESCRIBE]),
    ("medium", [(CROSSING, 333, 777), DESCRIBE]),
    ("medium", [(CROSSING, 352, 288), DESCRIBE]),
    ("high", [(JUNCTION, 3000, 290), DESCRIBE]),
    ("high", [(CROSSING, 1280, 720), DESCRIBE]),
]


def open_on_white(path: Path) -> Image.Image:
    picture = Image.open(path).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def repeated(picture: Image.Image, width: int, height: int) -> Image.Image:
    rows, columns = np.arange(height) % picture.height, np.arange(width) % picture.width
    return Image.fromarray(np.asarray(picture)[rows][:, columns])


def reply(model: Any, processor: Any, parts: list[Any], longest_edge: int, logit_stride: int) -> dict[str, Any]:
    """The prompt's tokens as runs, every nth first logit, and 32 greedy tokens."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    images = [part for part in parts if not isinstance(part, str)]
    inputs = processor(text=text, images=images or None, size={"longest_edge": longest_edge}, return_tensors="pt")
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=32, output_logits=True, return_dict_in_generate=True
    )
    prompt = inputs["input_ids"][0].tolist()
    generated = output.sequences[0, len(prompt) :].tolist()
    return {
        "prompt": [[token, len(list(run))] for token, run in itertools.groupby(prompt)],
        "logit_stride": logit_stride,
        "logits": [round(logit, 5) for logit in output.logits[0][0, ::logit_stride].tolist()],
        "generated": len(generated),
        "answer": processor.decode(generated, skip_special_tokens=True).strip(),
    }


def write_lines(path: Path, lines: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logit-stride", type=int, default=97, help="1 keeps every logit, in a 6 MB file")
    args = parser.parse_args()
    photos = Path(os.environ["ROADVQA_TEST_DATA"]) / "road-photos"
    processor = AutoProcessor.from_pretrained(MODEL, backend="pil")
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)

    lines = []
    for detail, parts in CASES:
        inputs = [p if isinstance(p, str) else repeated(open_on_white(photos / p[0]), p[1], p[2]) for p in parts]
        expected = reply(model, processor, inputs, LONGEST_EDGE[detail], args.logit_stride)
        lines.append({"detail": detail, "parts": parts, **expected})
    write_lines(FIXTURES / "smolvlm-256m.jsonl", lines)

    lines = []
    for photo in sorted([*photos.glob("cctv/*.jpg"), *photos.glob("ego/*.jpg")]):
        answer = reply(model, processor, [open_on_white(photo), DESCRIBE], LONGEST_EDGE["low"], 97)["answer"]
        lines.append({"photo": photo.relative_to(photos).as_posix(), "question": DESCRIBE, "answer": answer})
    write_lines(FIXTURES / "smolvlm-256m-jpeg.jsonl", lines)


if __name__ == "__main__":
    main()
