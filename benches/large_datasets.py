"""Makes large synthetic datasets, and prints the time and peak memory of `roadvqa data` on them.

Usage: python3 benches/large_datasets.py ROADVQA [SAMPLES [TSV_MEGABYTES]]
"""

import base64
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JPEG_START = b"\xff\xd8\xff\xe0"
PICTURES = 35_000
TSV_PICTURE_BYTES = 150_000
WORDS = [f"word{number}" for number in range(5000)]


def text(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def write_samples(folder: Path, count: int) -> None:
    """Choice and open questions about as many pictures as SafeDrive228K has."""
    for picture in range(min(PICTURES, count)):
        (folder / f"{picture}.jpg").write_bytes(JPEG_START + random.randbytes(4000))
    with (folder / "samples.jsonl").open("w") as out:
        for number in range(count):
            picture = number % PICTURES
            sample = {"id": number, "question": text(20), "images": [f"{picture}.jpg"], "scene": picture}
            if number % 3:
                sample |= {"options": [text(8) for _ in range(4)], "answers": ["B"], "task": "choice"}
            else:
                sample |= {"answers": [text(40)], "task": "open"}
            out.write(json.dumps(sample) + "\n")


def write_tsv(path: Path, megabytes: int) -> None:
    """The worst case: every picture is shared with a row that comes before it."""
    with path.open("wb") as out:
        out.write(b"index\timage\tquestion\tA\tB\tanswer\n")
        index = 0
        while out.tell() < megabytes * 1e6:
            picture = base64.b64encode(JPEG_START + random.randbytes(TSV_PICTURE_BYTES))
            out.write(b"%d\t%d\tStop?\tYes\tNone\tA\n" % (index, index + 1))
            out.write(b"%d\t%s\tGo?\tYes\tNone\tB\n" % (index + 1, picture))
            index += 2


def measure(roadvqa: Path, folder: Path, arguments: str) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([roadvqa, "data", *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"data {arguments} failed")
    print(f"| `data {arguments}` | {time.perf_counter() - start:.1f} s | {usage.ru_maxrss * 1024 / 1e6:.0f} MB |")


def main(roadvqa: str, samples: str = "228000", tsv_megabytes: str = "1000") -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_samples(folder, int(samples))
        commands = ["check samples.jsonl", "stats samples.jsonl", "split samples.jsonl"]
        commands.append("convert samples.jsonl --out samples.csv")
        if int(tsv_megabytes):
            write_tsv(folder / "pictures.tsv", int(tsv_megabytes))
            commands += ["check pictures.tsv", "convert pictures.tsv --out pictures.jsonl"]
        for arguments in commands:
            measure(Path(roadvqa).resolve(), folder, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
