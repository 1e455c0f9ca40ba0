"""Writes sentence-transformers' vectors and reranking scores, for vlm-core's parity tests."""

from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from smolvlm import FIXTURES, write_lines

TEXTS = [
    "Give way to traffic on the roundabout.",
    "",
    "STOP",
    "Überholverbot für Lkw über 3,5 t — 禁止超车 🚦",
    " ".join(f"lane {number} is closed until junction {number * 7}." for number in range(70)),
]


def embed(model: str) -> list[dict[str, Any]]:
    vectors = SentenceTransformer(model, device="cpu").encode(TEXTS, normalize_embeddings=True).tolist()
    return [
        {"text": text, "vector": [round(value, 6) for value in vector]}
        for text, vector in zip(TEXTS, vectors, strict=True)
    ]


if __name__ == "__main__":
    for name in ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"]:
        write_lines(FIXTURES / f"{name}.jsonl", embed(f"sentence-transformers/{name}"))
    reranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu", activation_fn=torch.nn.Identity())
    question = "Who goes first at a roundabout?"
    scores = reranker.predict([(question, text) for text in TEXTS if text]).tolist()
    passages = [text for text in TEXTS if text]
    write_lines(
        FIXTURES / "ms-marco-MiniLM-L6-v2.jsonl", [{"question": question, "passages": passages, "scores": scores}]
    )
