"""Writes what transformers makes of road clips with SmolVLM2-500M, for vlm-core's parity tests."""

import os
import sys
from pathlib import Path

import torch
from smolvlm import FIXTURES, write_lines
from transformers import AutoModelForImageTextToText, AutoProcessor

sys.path.append(str(Path(__file__).parents[1] / "benches/peers"))
from transformers_ask import clip_inputs

MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
QUESTION = "Describe this video."

if __name__ == "__main__":
    processor = AutoProcessor.from_pretrained(MODEL)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    lines = []
    for clip in sorted((Path(os.environ["ROADVQA_TEST_DATA"]) / "road-clips").glob("*.mp4")):
        inputs = clip_inputs(processor, clip, QUESTION)
        output = model.generate(
            **inputs, do_sample=False, max_new_tokens=32, output_logits=True, return_dict_in_generate=True
        )
        prompt = inputs["input_ids"].shape[1]
        lines.append(
            {
                "clip": clip.name,
                "question": QUESTION,
                "prompt": prompt,
                "logits": [round(logit, 5) for logit in output.logits[0][0, ::97].tolist()],
                "answer": processor.decode(output.sequences[0, prompt:], skip_special_tokens=True).strip(),
            }
        )
    write_lines(FIXTURES / "smolvlm2-500m-clips.jsonl", lines)
