"""Times llama.cpp's server on what `roadvqa ask` and `roadvqa eval` do. The server is warmed up first."""

import argparse
import base64
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llama_setup import HOME, LONGEST_EDGE, PROGRAMS, TYPES, build, convert
from PIL import Image

CONTEXT = {"medium": 512, "high": 1536}
PICTURES, ANSWER_TOKENS = 3, 16
QUESTIONS = ["What is ahead?", "What is the weather like?", "What colour is the sky?", "Describe the road."]


@contextmanager
def serve(model: str, precision: str, detail: str, threads: int, slots: int, flash: str) -> Iterator[tuple[str, int]]:
    """The server's address and its process id."""
    build()
    decoder, vision = convert(model, precision, detail)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    settings = {"port": port, "threads": threads, "parallel": slots, "ctx-size": slots * CONTEXT[detail]}
    settings |= {"model": decoder, "mmproj": vision, "host": "127.0.0.1", "cache-ram": 0, "flash-attn": flash}
    flags = [str(word) for name, value in settings.items() for word in (f"--{name}", value)]
    process = subprocess.Popen(
        [PROGRAMS / "llama-server", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while not is_ready(url := f"http://127.0.0.1:{port}"):
            assert process.poll() is None, f"{process.args!r} stopped with status {process.returncode}"
            time.sleep(0.1)
        yield url, process.pid
    finally:
        process.kill()
        process.wait()


def is_ready(url: str) -> bool:
    try:
        return bool(urllib.request.urlopen(f"{url}/health").status == 200)
    except (urllib.error.URLError, ConnectionError):
        return False


def ask(url: str, picture: Path | None, question: str, tokens: int, slot: int = 0) -> dict[str, Any]:
    started = time.perf_counter()
    content: list[dict[str, Any]] = [{"type": "text", "text": question}]
    if picture:
        data = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
        content.insert(0, {"type": "image_url", "image_url": {"url": data}})
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens, "temperature": 0, "id_slot": slot}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode())
    reply = json.load(urllib.request.urlopen(request))
    decode = reply["timings"]["predicted_ms"] / 1e3
    return {
        "tokens": {"prompt": reply["usage"]["prompt_tokens"], "generated": reply["usage"]["completion_tokens"]},
        "seconds": {"load": 0, "first_token": time.perf_counter() - started - decode, "decode": decode},
    }


def write_questions(picture: Path) -> tuple[Path, list[Path]]:
    """A dataset over crops of the picture, which differ so that none is served from a cache."""
    (folder := HOME / "questions").mkdir(parents=True, exist_ok=True)
    image, crops = Image.open(picture).convert("RGB"), [folder / f"{number}.png" for number in range(PICTURES)]
    for number, crop in enumerate(crops):
        image.crop((number + 1, 0, image.width, image.height)).save(crop)
    samples = [{"question": text, "images": [crop.name], "answers": ["-"]} for crop in crops for text in QUESTIONS]
    (dataset := folder / "questions.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return dataset, crops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", help="without one, several questions a picture are timed")
    parser.add_argument("--model", required=True)
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--detail", choices=LONGEST_EDGE, required=True)
    parser.add_argument("--precision", choices=TYPES, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--max-tokens", type=int, default=ANSWER_TOKENS)
    parser.add_argument("--flash", choices=["on", "off"], required=True)
    args = parser.parse_args()
    dataset, crops = write_questions(args.image)

    # A picture's questions follow one another in one slot, whose cache then holds it. The slots run as a batch.
    slots = 1 if args.question else PICTURES
    with serve(args.model, args.precision, args.detail, args.threads, slots, args.flash) as (url, pid):
        ask(url, None, "Ready?", 2)
        if args.question:
            result = ask(url, args.image, args.question, args.max_tokens)
            peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
            result["megabytes"] = int(peak) * 1024 / 1e6
        else:
            started = time.perf_counter()
            with ThreadPoolExecutor(slots) as pool:
                each = pool.map(
                    lambda slot: [ask(url, crops[slot], text, args.max_tokens, slot) for text in QUESTIONS],
                    range(slots),
                )
                count = sum(map(len, each))
            result = {"dataset": str(dataset), "questions": count, "seconds": time.perf_counter() - started}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
