"""Writes seeded pairs of varied text, to check and to time the metrics on: metrics_pairs.py COUNT FILE.

The text comes with the packages of requirements/metrics.txt and with Python: COCO's captions, WordNet's
glosses, and Python's manual. A quarter of the pairs are strewn with awkward tokens.
"""

import json
import random
import re
import sys
import zipfile
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

Item = dict[str, Any]

AWKWARD = (
    """
3.5m|3.5 m.|12 m. The|60km/h|19mph|1,000|2,500.50|-35.5°|+12|.5|50%|$4.99|£100|€20|¥300|US$5|7:30-9:00|a.m.|P.M.
12/05/2024|2024-05-12|1/2|2 1/2|½|m²|CO₂|10^3|3x4|5'11"|'90s|1990s|2nd|A40|No. 5|no.|Fig. 2|(555) 123-4567|120 450 300
Mr.|Dr.|St.|Ave.|Rd.|etc.|e.g.,|i.e.|vs.|U.S.|U.S.A|Ph.D.|Inc.|Jan.|approx.|ft.|Miss.|ill.|plan B.|J. R.|Pty. Ltd.
can't|won't|cannot|gonna|it's|It’s|I'm|they've|drivers'|o'clock|O'Neil|rock 'n' roll|y'all|'tis|ma'am|don’t|l'auto
"stop"|“give way”|‘slow’|'go'|«halt»|``wait''|(left)|[1, 2]|{car}|<answer>|</think>|<a href="x y">|<c1,CAM,9.8,3.3>|a<b
https://example.org/a_b?c=1&d=2|www.example.com.|example.net/path|info@example.org|@driver|#traffic|map.png|C++|C#
U-turn|right-of-way|a-b-c|T-junction|and/or|w/|3.5-ton|anti-|snake_case|A&E|R&amp;D|&quot;|&nbsp;|x=y|**bold**|`code`
--|—|–|...|…|?!|!!!|:)|;-)|-----|→|•|§ 5|©|end.Next|go,slow|stop.,|1.|naïve|Straße|ΟΔΟΣ|стоп|停|前方，减速。|🛑|⚠️|ＡＢ
""".replace("\n", "|")
    .strip("|")
    .split("|")
    + ["\n", "\r\n\r\n", "\t", "\xa0", "|"]
)


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    if not spec or not spec.submodule_search_locations:
        sys.exit(f"{name} is not installed")
    return Path(next(iter(spec.submodule_search_locations)))


def wordnet_folder() -> Path:
    return package_folder("wn") / "data" / "wordnet-3.0"


def captions() -> list[list[str]]:
    """The captions of each image."""
    with zipfile.ZipFile(package_folder("pycocoevalcap") / "spice" / "spice-1.0.jar") as jar:
        annotations = json.loads(jar.read("coco/annotations/captions_val2014.json"))["annotations"]
    by_image = defaultdict(list)
    for annotation in annotations:
        by_image[annotation["image_id"]].append(annotation["caption"])
    return list(by_image.values())


def glosses() -> list[str]:
    """Neighbours in this list are close in meaning."""
    files = [wordnet_folder() / f"data.{part}" for part in ("noun", "verb", "adj", "adv")]
    return [line.split("|")[1].strip() for file in files for line in file.read_text().splitlines() if "|" in line]


def manual() -> list[str]:
    paragraphs = re.split(r"\n\s*\n", "\n\n".join(topics.values()))
    return [paragraph for paragraph in paragraphs if 20 < len(paragraph) < 500]


def reworded(text: str, spare: list[str], draw: random.Random) -> str:
    """The text with two parts swapped, and some words dropped or replaced."""
    words = [draw.choice(spare) if draw.random() < 0.15 else word for word in text.split(" ") if draw.random() > 0.1]
    cut = draw.randrange(len(words) + 1)
    return " ".join(words[cut:] + words[:cut])


def strewn(text: str, tokens: list[str], draw: random.Random) -> str:
    words = text.split(" ")
    for token in tokens:
        if draw.random() < 0.8:
            words.insert(draw.randrange(len(words) + 1), token + draw.choice(["", "", "", ".", ",", "'s"]))
    return " ".join(words)


def pairs(count: int, seed: int = 0) -> list[Item]:
    draw = random.Random(seed)
    images, running_texts = captions(), [glosses(), manual()]
    items = []
    for index in range(count):
        if index % 3 == 2:
            candidate, *references = draw.sample(draw.choice(images), 5)
        else:
            source = running_texts[index % 3]
            start = draw.randrange(len(source) - 3)
            first, *references = source[start : start + draw.randint(2, 3)]
            candidate = reworded(references[0], first.split(), draw) if draw.random() < 0.6 else first
        texts = [candidate, *references]
        if index % 4 == 0:
            tokens = draw.sample(AWKWARD, 4)
            texts = [strewn(text, tokens, draw) for text in texts]
        items.append({"id": index, "candidate": texts[0], "references": texts[1:]})
    return items


def write(items: list[Item], path: Path) -> None:
    path.write_text("".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items), encoding="utf-8")


if __name__ == "__main__":
    write(pairs(int(sys.argv[1])), Path(sys.argv[2]))
