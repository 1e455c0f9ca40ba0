from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from ._inputs import listed
from ._jobs import wait


@dataclass(frozen=True)
class Scores:
    """For each metric, its value over all the answers, and over each."""

    corpus: dict[str, float]
    items: dict[str, list[float]]


def score(
    candidates: Iterable[str], references: Iterable[str | Iterable[str]], metrics: Iterable[str] = ("default",)
) -> Scores:
    """Scores answers as `roadvqa score` does. Each has one reference, or a list of them."""
    answers, right = ([texts] if isinstance(texts, str) else list(texts) for texts in (candidates, references))
    if len(answers) != len(right):
        raise ValueError(f"there are {len(answers)} candidates, and references for {len(right)}")
    pairs = [(str(answer), listed(texts)) for answer, texts in zip(answers, right, strict=True)]
    return Scores(**wait(_native.score(pairs, ",".join(listed(metrics)))))
