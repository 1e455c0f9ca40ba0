from __future__ import annotations

import os
from collections.abc import Mapping

from . import _inputs, _native
from ._inputs import Path, Paths, Pictures
from ._jobs import wait
from ._results import Found, parse


class Index:
    """Documents to search, with no language model. `file` keeps the index, which is otherwise in the cache."""

    def __init__(
        self,
        docs: Paths | None = None,
        *,
        texts: Mapping[str, str] | None = None,
        file: Path | None = None,
        embedder: Path | None = None,
        reranker: Path | None = "default",
        config: Path | None = None,
    ) -> None:
        models = {"embedder": embedder and os.fspath(embedder), "reranker": _inputs.name(reranker), "reader": "none"}
        settings = _inputs.documents(docs, texts, index=file, config=config, **models)
        self._native: _native.Index = wait(_native.Index.open(settings))

    def search(self, question: str, images: Pictures = (), *, budget: int = 300) -> Found:
        """The passages for a question, of at most `budget` words together, and the figures that the pictures show."""
        return parse(Found, wait(self._native.search(_inputs.question(question, images), budget)))
