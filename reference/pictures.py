"""Writes how Pillow sees awkwardly encoded photos: their upright size, and the mean colour of each part."""

import json
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

OUTPUT = Path(__file__).parents[1] / "crates/vlm-api/tests/fixtures/odd-pictures.jsonl"
GRID = 3


def describe(path: Path) -> str:
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB"))
    rows = np.arange(picture.height) * GRID // picture.height
    columns = np.arange(picture.width) * GRID // picture.width
    means = [pixels[rows == y][:, columns == x].mean(axis=(0, 1)) for y in range(GRID) for x in range(GRID)]
    return json.dumps({"file": path.name, "size": picture.size, "means": np.round(means, 1).tolist()})


if __name__ == "__main__":
    photos = sorted((Path(os.environ["ROADVQA_TEST_DATA"]) / "road-photos/odd").iterdir())
    OUTPUT.write_text("".join(describe(photo) + "\n" for photo in photos))
