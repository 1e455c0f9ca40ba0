from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, Literal

from . import _inputs, _native
from ._inputs import Path, Paths, Pictures
from ._jobs import Error, Model, follow, wait
from ._results import Answer, parse


class Stream(Iterator[str]):
    """An answer's text as it is written. Dropping it, or closing it, stops the model."""

    def __init__(self, pieces: Generator[str, None, Any]) -> None:
        self._pieces = pieces
        self._answer: Answer | None = None

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self._answer = parse(Answer, end.value) if end.value else self._answer
            raise StopIteration from None

    def close(self) -> None:
        self._pieces.close()

    def result(self) -> Answer:
        """Waits for the rest, and gives the whole answer with its sources."""
        for _ in self:
            pass
        if self._answer is None:
            raise Error("the stream was closed, or failed, before its end")
        return self._answer


class Assistant:
    """A model, a detector and the documents that they answer from, with the defaults of `roadvqa ask`.

    `model` is a hub name, a folder, a name on the server at `endpoint`, or a function from a `Prompt` to its reply or
    to that reply's pieces. Give a function a `name` to resume its evaluations in another process. `texts` are
    documents from memory, by name. The other arguments are the command's flags. Threads may share an assistant.
    """

    def __init__(
        self,
        docs: Paths | None = None,
        *,
        texts: Mapping[str, str] | None = None,
        index: Path | None = None,
        model: Path | Model | None = None,
        name: str | None = None,
        endpoint: str | None = None,
        adapter: Path | None = None,
        detector: Path | None = "default",
        embedder: Path | None = None,
        reranker: Path | None = "default",
        reader: Path | None = "default",
        config: Path | None = None,
        device: Literal["auto", "cpu", "cuda", "wgpu"] = "auto",
        precision: Literal["auto", "f32", "bf16", "int8", "int4"] = "auto",
        detail: Literal["auto", "low", "medium", "high"] = "auto",
        bare: bool = False,
        explain: bool = False,
    ) -> None:
        self._function = model if callable(model) else None
        if sum(given is not None for given in (self._function, endpoint, adapter)) > 1:
            raise ValueError("a function as the model, an endpoint and an adapter exclude each other")
        readers = {"reranker": _inputs.name(reranker), "reader": _inputs.name(reader)}
        documents = _inputs.documents(
            docs, texts, index=index, embedder=embedder and os.fspath(embedder), config=config, **readers
        )
        settings = {
            "model": name if callable(model) else model and os.fspath(model),
            "is_function": callable(model),
            "endpoint": endpoint,
            "adapter": adapter,
            "detector": _inputs.name(detector),
            "device": device,
            "precision": precision,
            "detail": detail,
            "bare": bare,
            "explain": explain,
        }
        self._native: _native.Assistant = wait(_native.Assistant.load(documents, settings))

    def ask(
        self,
        question: str,
        images: Pictures = (),
        *,
        video: Path | None = None,
        options: Iterable[str] = (),
        system: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> Answer:
        """`images` are paths, a file's bytes, Pillow images, or RGB arrays. With `options`, the likeliest is chosen."""
        return self.stream(
            question,
            images,
            video=video,
            options=options,
            system=system,
            max_tokens=max_tokens,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
        ).result()

    def stream(
        self,
        question: str,
        images: Pictures = (),
        *,
        video: Path | None = None,
        options: Iterable[str] = (),
        system: str | None = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> Stream:
        """As `ask`, but gives the text in pieces."""
        decoding = {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "seed": seed}
        job = self._native.ask(_inputs.question(question, images, video, options, system), decoding)
        return Stream(follow(job, self._function))

    def evaluate(
        self,
        dataset: Path,
        out: Path,
        *,
        limit: int | None = None,
        metrics: Iterable[str] | None = None,
        score_options: bool = False,
        baseline: Path | None = None,
        max_tokens: int = 256,
    ) -> dict[str, Any]:
        """Runs `roadvqa eval` into the folder `out`, and gives its `scores.json`. Called again, it resumes."""
        evaluation = {
            "dataset": dataset,
            "out": out,
            "limit": limit,
            "score_options": score_options,
            "baseline": baseline,
            "metrics": None if metrics is None else ",".join(_inputs.listed(metrics)),
        }
        decoding = {"max_tokens": max_tokens, "temperature": 0.0, "top_p": 1.0, "seed": 0}
        scores: dict[str, Any] = wait(self._native.evaluate(evaluation, decoding), self._function)
        return scores
