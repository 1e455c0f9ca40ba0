"""How often the right figure comes first for a picture alone. Prints the table of docs/retrieval.md.

python benches/figure_matching.py target/release/roadvqa
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

DATA = Path(os.environ["ROADVQA_TEST_DATA"]).resolve()
CODE = DATA / "highway-code"
# The number that the German regulations give to the sign of each GTSRB class. All speed limits share one.
SIGN_NUMBERS = [274] * 6 + [278, 274, 274, 276, 277, 301, 306, 205, 206, 250, 253, 267, 101, 103, 103, 105]
SIGN_NUMBERS += [112, 114, 121, 123, 131, 133, 136, 138, 0, 142, 282, 209, 209, 209, 214, 214, 222, 222, 215, 280, 281]
# A named subject keeps a model from being asked to describe the picture.
QUESTION = "zzz yyy xxx"

Case = tuple[Path, Callable[[dict[str, Any]], bool] | None]


def read_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines()]


def is_copy_of(figure: Path) -> Callable[[dict[str, Any]], bool]:
    return lambda found: (CODE / "docs" / found["path"]).read_bytes() == figure.read_bytes()


def has_number(number: int) -> Callable[[dict[str, Any]], bool]:
    return lambda found: bool(re.search(rf"\b{number}\b", found["caption"]))


def paste_askew(figure: Path, scene: Image.Image, side: float, rng: random.Random) -> Image.Image:
    """The figure without its paper, in perspective somewhere in the scene, then blurred, dimmed and noisy."""
    drawn = Image.open(figure).convert("RGB")
    sign = Image.new("RGB", (drawn.width + 2, drawn.height + 2), "white")
    sign.paste(drawn, (1, 1))
    paper = sign.copy()
    ImageDraw.floodfill(paper, (0, 0), (255, 0, 255), thresh=60)
    sign.putalpha(Image.fromarray(np.any(np.asarray(paper) != (255, 0, 255), axis=2)).convert("L"))
    sign.thumbnail((round(side), round(side)), Image.Resampling.LANCZOS)

    left, top = (
        rng.uniform(0.08 * side, whole - part - 0.08 * side) for whole, part in zip(scene.size, sign.size, strict=True)
    )
    rows, values = [], []
    for u, v in [(0, 0), (sign.width, 0), sign.size, (0, sign.height)]:
        x, y = left + u + rng.uniform(-0.1, 0.1) * sign.width, top + v + rng.uniform(-0.1, 0.1) * sign.height
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        values += [u, v]
    warp = np.linalg.solve(rows, values).tolist()
    placed = sign.transform(scene.size, Image.Transform.PERSPECTIVE, warp, Image.Resampling.BICUBIC)
    photo = Image.alpha_composite(scene.convert("RGBA"), placed).convert("RGB")
    photo = ImageEnhance.Contrast(photo.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.1)))).enhance(0.75)
    noise = np.random.default_rng(rng.randrange(1 << 30)).normal(0, 4, (*photo.size[::-1], 3))
    tinted = np.asarray(photo) * [rng.uniform(0.65, 1.0) for _ in range(3)] + noise
    return Image.fromarray(tinted.clip(0, 255).astype(np.uint8))


def made_cases(folder: Path, figures: list[Path], side: int, close_up: bool) -> list[Case]:
    rng, scenes = random.Random(side), sorted(DATA.glob("road-photos/ego/*.jpg"))
    cases: list[Case] = []
    for number, figure in enumerate(figures):
        scene = Image.open(rng.choice(scenes))
        photo = paste_askew(figure, scene.resize((256, 256)) if close_up else scene, side, rng)
        photo.save(path := folder / f"{side}-{number}.jpg", quality=70)
        cases.append((path, is_copy_of(figure)))
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roadvqa", type=Path)
    parser.add_argument("--folder", type=Path, help="keep the pictures and the results here")
    args = parser.parse_args()
    folder = args.folder or Path(tempfile.mkdtemp())

    def report(name: str, documents: Path, cases: list[Case]) -> None:
        samples = [{"id": str(n), "question": QUESTION, "images": [str(path)]} for n, (path, _) in enumerate(cases)]
        (dataset := folder / "samples.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        command = [args.roadvqa, "search", "--json", "--reranker", "none", "--docs", documents, "--dataset", dataset]
        results = read_lines(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
        firsts = [(result["figures"] or [None])[0] for result in results]
        right = [
            is_right(first) if first and is_right else not (first or is_right)
            for first, (_, is_right) in zip(firsts, cases, strict=True)
        ]
        (folder / f"{name}.json").write_text(
            json.dumps([[str(case[0]), *rest] for case, *rest in zip(cases, right, firsts, strict=True)])
        )
        milliseconds = 1000 * statistics.median(result["seconds"] for result in results)
        none = firsts.count(None) / len(cases)
        print(
            f"| {name} | {len(cases)} | {statistics.mean(right):.2f} | {none:.2f} | {milliseconds:.0f} ms |", flush=True
        )

    print("| Pictures | Count | Right | No figure | Time |\n| --- | --: | --: | --: | --: |")
    docs, questions = CODE / "docs", read_lines((CODE / "questions/dev.jsonl").read_text())
    asked: list[Case] = [
        (CODE / "questions" / q["images"][0], is_copy_of(docs / q["figure"])) for q in questions if "figure" in q
    ]
    report("Sign questions", docs, asked)

    chapters = [path.read_text() for path in sorted(docs.glob("*.md")) if re.search("sign|marking", path.name)]
    figures = [docs / name for name in re.findall(r"\]\((images/[^)]+)\)", "".join(chapters))]
    report("Every sign and marking, close up", docs, made_cases(folder, figures, 150, close_up=True))
    signs = [figure for figure in figures if re.match("warning|sign-giving", figure.name)][::2]
    for side in [96, 48]:
        report(f"A sign of {side} pixels in a street scene", docs, made_cases(folder, signs, side, close_up=False))
    report("Street scenes as they are", docs, [(path, None) for path in sorted(DATA.glob("road-photos/[ce]*/*.jpg"))])

    crops = read_lines((DATA / "gtsrb/test.jsonl").read_text())
    numbered = [(DATA / "gtsrb" / crop["images"][0], SIGN_NUMBERS[int(crop["scene"].split("-")[1])]) for crop in crops]
    real: list[Case] = [(path, has_number(number)) for path, number in numbered if number]
    report("GTSRB crops, against the German PDF", DATA / "manuals/germany-stvo-english.pdf", real)


if __name__ == "__main__":
    main()
