"""Results, with the keys of the command's JSON as attributes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, TypeVar

Status = Literal["answered", "quoted", "not_covered", "cannot_tell"]
T = TypeVar("T")


@dataclass(frozen=True)
class Passage:
    """A piece of a document. `cited` says whether the answer rests on it."""

    document: str
    heading: str
    page: int | None
    start: int
    end: int
    text: str
    score: float
    prose: str
    cited: bool


@dataclass(frozen=True)
class Figure:
    """A picture in a document."""

    document: str
    path: str
    page: int | None
    caption: str
    score: float


@dataclass(frozen=True)
class Observation:
    """Something seen. `box` is `[x0, y0, x1, y1]` in the pixels of the picture with the index `image`."""

    kind: Literal["object", "light", "sign", "condition"]
    label: str
    score: float
    box: list[float] | None
    image: int
    cited: bool


@dataclass(frozen=True)
class Tokens:
    prompt: int
    generated: int


@dataclass(frozen=True)
class Seconds:
    load: float
    perceive: float
    retrieve: float
    first_token: float
    decode: float


@dataclass(frozen=True)
class Step:
    """One step on the way to an answer, with `explain=True`."""

    name: str
    detail: str


@dataclass(frozen=True)
class Answer:
    """`value` is the count, or the yes or no, that `answer` states."""

    answer: str
    value: bool | int | None
    status: Status
    choices: list[str]
    probabilities: list[float]
    finish: Literal["complete", "length", "interrupted"]
    passages: list[Passage]
    figures: list[Figure]
    observations: list[Observation]
    tokens: Tokens
    seconds: Seconds
    warnings: list[str]
    steps: list[Step]

    def __str__(self) -> str:
        return self.answer

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Found:
    """The evidence for a question, best first."""

    passages: list[Passage]
    figures: list[Figure]


_LISTS: dict[str, type] = {"passages": Passage, "figures": Figure, "observations": Observation, "steps": Step}
_PARTS: dict[str, type] = {"tokens": Tokens, "seconds": Seconds}


def parse(kind: type[T], data: dict[str, Any]) -> T:
    def value(name: str) -> Any:
        if name in _LISTS:
            return [parse(_LISTS[name], item) for item in data.get(name, [])]
        return parse(_PARTS[name], data[name]) if name in _PARTS else data.get(name)

    return kind(**{field.name: value(field.name) for field in fields(kind)})  # type: ignore[arg-type]
