"""Writes transformers' log-likelihoods for Flan-T5, for vlm-core's parity test of the reader."""

import json
from pathlib import Path

import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

MODEL = "google/flan-t5-small"
FIXTURE = Path(__file__).parent.parent / "crates/vlm-core/tests/fixtures/flan-t5-small.jsonl"
PROMPTS = [
    "Give way to traffic on the roundabout.\n\nWho goes first?",
    "",
    "Überholverbot für Lkw über 3,5 t",
    # Longer than the relative positions that T5 tells apart.
    " ".join(f"Lane {number} is closed until junction {number * 7}." for number in range(30)) + " Which lane is open?",
]
REPLIES = ["unanswerable", "traffic that is already on the roundabout, unless a sign or a light says otherwise", ""]

if __name__ == "__main__":
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), T5ForConditionalGeneration.from_pretrained(MODEL).eval()

    def log_likelihood(prompt: str, reply: str) -> float:
        labels = tokenizer(reply, return_tensors="pt").input_ids
        with torch.no_grad():
            loss = model(**tokenizer(prompt, return_tensors="pt"), labels=labels).loss
        return round(-loss.item() * labels.numel(), 5)

    scores = [[log_likelihood(prompt, reply) for reply in REPLIES] for prompt in PROMPTS]
    case = {"model": MODEL, "prompts": PROMPTS, "replies": REPLIES, "scores": scores}
    FIXTURE.write_text(json.dumps(case, ensure_ascii=False) + "\n", encoding="utf-8")
