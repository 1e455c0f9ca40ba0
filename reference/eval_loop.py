"""Asks SmolVLM-256M 50 questions in a plain transformers loop, for the test of `roadvqa eval`."""

import json
import os
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import torch
from smolvlm import LONGEST_EDGE, MODEL, open_on_white, write_lines
from transformers import AutoModelForImageTextToText, AutoProcessor

EXPECTED = Path(__file__).parents[1] / "crates/roadvqa/tests/fixtures/eval-loop.jsonl"
# Every nth sample of each, which covers single choice, multiple choice and open questions.
STRIDES = {"gtsrb/test.jsonl": 38, "traffic-lights/test.jsonl": 19, "highway-code/questions/dev.jsonl": 3}


def question(sample: dict[str, Any]) -> str:
    if "options" not in sample:
        return str(sample["question"])
    choices = [f"{ascii_uppercase[index]}. {option}" for index, option in enumerate(sample["options"])]
    wanted = "the letters of all correct choices" if len(sample["answers"]) > 1 else "the letter"
    return "\n".join([sample["question"], "Choices:", *choices, f"Answer with {wanted}."])


def main() -> None:
    processor = AutoProcessor.from_pretrained(MODEL, backend="pil")
    model: Any = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    size = {"longest_edge": LONGEST_EDGE["low"]}

    lines = []
    for dataset, stride in STRIDES.items():
        path = Path(os.environ["ROADVQA_TEST_DATA"]) / dataset
        for sample in map(json.loads, path.read_text().splitlines()[::stride]):
            images = [open_on_white(path.parent / name) for name in sample.get("images", [])]
            content = [{"type": "image"} for _ in images] + [{"type": "text", "text": question(sample)}]
            text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
            inputs = processor(text=text, images=images or None, size=size, return_tensors="pt")
            tokens = model.generate(**inputs, do_sample=False, max_new_tokens=24)
            answer = processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            lines.append({"dataset": dataset, "id": sample["id"], "answer": answer.strip()})
    write_lines(EXPECTED, lines)


if __name__ == "__main__":
    main()
