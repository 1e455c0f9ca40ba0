"""Adds to each question about a kind of object the boxes that people drew of it, for the `anchoring` example.

    python benches/boxed_questions.py FOLDER/test.jsonl FOLDER/labels.jsonl > boxed.jsonl

An id ends in `/CLASS`, and each line of the labels has an `image` and its `objects`, with a `class` and a `box`.
"""

import json
import sys
from pathlib import Path


def main(questions: Path, labels: Path) -> None:
    objects = {picture["image"]: picture["objects"] for picture in map(json.loads, labels.read_text().splitlines())}
    for sample in map(json.loads, questions.read_text().splitlines()):
        [image] = sample["images"]
        boxes = [thing["box"] for thing in objects[image] if sample["id"].endswith("/" + thing["class"])]
        regions = [[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in boxes]
        if regions:
            print(json.dumps(sample | {"images": [str(questions.resolve().parent / image)], "regions": regions}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
