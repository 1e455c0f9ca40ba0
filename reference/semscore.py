"""Writes SemScore, by sentence-transformers, for the items that metrics.py wrote."""

import json
from pathlib import Path

from sentence_transformers import SentenceTransformer

EXPECTED = Path(__file__).parent.parent / "crates/vqa-metrics/tests/expected"


def main() -> None:
    model = SentenceTransformer("sentence-transformers/all-mpnet-base-v2", device="cpu")
    scores = []
    with (EXPECTED / "items.jsonl").open(encoding="utf-8") as lines:
        for item in map(json.loads, lines):
            vectors = model.encode([item["candidate"], *item["references"]])
            scores.append(round(model.similarity(vectors[:1], vectors[1:]).max().item(), 6))
    (EXPECTED / "semscore.json").write_text(json.dumps(scores) + "\n")


if __name__ == "__main__":
    main()
