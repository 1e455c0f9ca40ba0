"""Waits for native work, and meanwhile runs the Python model that it calls for."""

from __future__ import annotations

import json
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from PIL import Image

from . import _native

SECONDS_BETWEEN_NOTES = 10


class Error(RuntimeError):
    """Why something could not be loaded, read or answered."""


@dataclass(frozen=True)
class Prompt:
    """What a Python model is asked. `messages` are as transformers' chat templates take them, with the pictures in place."""

    messages: list[dict[str, Any]]
    images: list[Image.Image]
    max_tokens: int
    temperature: float

    @property
    def text(self) -> str:
        """The last turn's words: the question, with any rules and options."""
        return "".join(part["text"] for part in self.messages[-1]["content"] if part["type"] == "text")


Model: TypeAlias = Callable[[Prompt], str | Iterable[str]]


def answer(call: _native.Call, model: Model) -> Generator[None, None, None]:
    """Passes the model's reply on, and pauses after each piece."""
    images = [Image.frombytes("RGB", (width, height), rgb) for width, height, rgb in call.pictures()]
    prompt = Prompt(images=images, **json.loads(call.request))
    slots = (part for message in prompt.messages for part in message["content"] if part["type"] == "image")
    for slot, image in zip(slots, images, strict=True):
        slot["image"] = image
    reply = model(prompt)
    for piece in [reply] if isinstance(reply, str) else reply:
        if not call.write(piece):
            break
        yield
    call.finish()


def follow(job: _native.Job, model: Model | None = None) -> Generator[str, None, Any]:
    """Yields the text that the job writes, and returns its result. Closing this, or any exception, cancels the job."""
    cause: Exception | None = None
    noted = time.monotonic()
    try:
        while True:
            kind, content = job.next()
            if kind == "made":
                return content
            if kind == "call" and model:
                failure = "the model was interrupted"
                try:
                    for _ in answer(content, model):
                        while (piece := job.text()) is not None:
                            yield piece
                except Exception as error:  # noqa: BLE001 (it is raised again as the cause)
                    cause, failure = error, f"the model raised {error!r}"
                finally:
                    content.finish(failure)
                continue
            content = json.loads(content)
            if kind == "done":
                return content
            if kind == "error":
                raise Error(content) from cause
            if kind == "text":
                yield content
            elif kind == "warning":
                warnings.warn(content, stacklevel=4)
            elif time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                print("{} {}/{}".format(*content), file=sys.stderr)
    finally:
        job.cancel()


def wait(job: _native.Job, model: Model | None = None) -> Any:
    pieces = follow(job, model)
    while True:
        try:
            next(pieces)
        except StopIteration as end:
            return end.value
