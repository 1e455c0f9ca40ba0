"""Puts the same streaming clients on `roadvqa serve` or on llama.cpp's server, and prints what they saw."""

import argparse
import base64
import io
import json
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_ask
import numpy as np
from PIL import Image

ANSWER_TOKENS, TILE_TOKENS = 16, 64
LEAST_PICTURES = 3
LONG_QUESTION = "Write a long story, in ten paragraphs, about a journey by road."


@dataclass
class Reply:
    asked: float
    arrivals: list[float]
    prompt_tokens: int

    @property
    def first_token(self) -> float:
        return self.arrivals[0] - self.asked


@dataclass
class Server:
    url: str
    model: str
    has_slots: bool

    def ask(self, slot: int, *parts: dict[str, Any] | str, tokens: int = ANSWER_TOKENS) -> Reply:
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        body = {"model": self.model, "messages": [{"role": "user", "content": content}], "max_tokens": tokens}
        settings = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
        # A client keeps to one of llama.cpp's slots, whose cache then holds its picture.
        data = json.dumps(body | settings | ({"id_slot": slot} if self.has_slots else {})).encode()
        reply = Reply(time.perf_counter(), [], 0)
        for line in urllib.request.urlopen(f"{self.url}/v1/chat/completions", data):
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                if any(choice["delta"].get("content") for choice in chunk["choices"]):
                    reply.arrivals.append(time.perf_counter())
                reply.prompt_tokens = (chunk.get("usage") or {}).get("prompt_tokens", reply.prompt_tokens)
        return reply


@contextmanager
def serve(args: argparse.Namespace) -> Iterator[Server]:
    if args.flash:
        slots = max(args.clients, 2)
        with llama_ask.serve(args.model, args.precision, args.detail, args.threads, slots, args.flash) as (url, _):
            yield Server(url, args.model, has_slots=True)
        return
    flags = [f"--{name}={getattr(args, name)}" for name in ["model", "precision", "detail", "threads"]]
    command = [args.roadvqa, "serve", "--listen=127.0.0.1:0", "--detector=none", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(process.stdout.readline().strip().rstrip("/"), args.model, has_slots=False)
        finally:
            process.kill()


def crop(picture: Path, number: int) -> dict[str, Any]:
    """Each differs, so that no cache has it."""
    image, file = Image.open(picture).convert("RGB"), io.BytesIO()
    image.crop((number + 1, 0, image.width, image.height)).save(file, "png")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def load(server: Server, picture: Path, clients: int) -> dict[str, Any]:
    crops = [crop(picture, number) for number in range(max(clients, LEAST_PICTURES))]

    def client(slot: int) -> list[Reply]:
        return [server.ask(slot, own, question) for own in crops[slot::clients] for question in llama_ask.QUESTIONS]

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = [reply for each in pool.map(client, range(clients)) for reply in each]
    return {
        "throughput": len(replies) / (time.perf_counter() - started),
        "first_token": np.percentile([reply.first_token for reply in replies], [50, 95]).tolist(),
        "gap": np.percentile(np.concatenate([np.diff(reply.arrivals) for reply in replies]), [50, 95]).tolist(),
    }


def stall(server: Server, picture: Path) -> dict[str, float]:
    """The longest gap in a stream while another client's picture is read, and the time that one tile takes alone."""
    alone, beside = crop(picture, 100), crop(picture, 101)
    # Text before the picture defeats the cache of prompts, and leaves that of features.
    fresh, seen = (server.ask(0, lead, alone, "What is ahead?") for lead in ["Look: ", "See: "])
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(server.ask, 0, LONG_QUESTION, tokens=300)
        time.sleep(0.5)
        other = server.ask(1, beside, "What is ahead?", tokens=2)
    arrivals = stream.result().arrivals
    assert arrivals[0] < other.asked < arrivals[-1], "the stream was not under way when the picture came"
    tile = (fresh.first_token - seen.first_token) / (fresh.prompt_tokens // TILE_TOKENS)
    return {"stall": float(np.diff(arrivals).max()), "tile": tile}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    side = parser.add_mutually_exclusive_group(required=True)
    side.add_argument("--roadvqa", help="the command")
    side.add_argument("--flash", choices=["on", "off"], help="llama.cpp, with or without its flash attention")
    for name, kind in [("model", str), ("detail", str), ("precision", str), ("threads", int), ("clients", int)]:
        parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--image", type=Path, required=True)
    args = parser.parse_args()
    with serve(args) as server:
        server.ask(0, "Ready?", tokens=2)
        result = load(server, args.image, args.clients)
        print(json.dumps(result | (stall(server, args.image) if args.clients == 1 else {})))


if __name__ == "__main__":
    main()
