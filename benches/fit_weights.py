"""Fits a table of `[weights]` for the configuration, from runs of `cargo xtask quality --tuning`.

    python benches/fit_weights.py target/quality/open-* --without reader

Each folder has questions and the steps of their answers, which list the features of every rule or
option. The model is a conditional logit. An open question has one more alternative, with odds of 1:
that no rule answers it.
"""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Floats: TypeAlias = NDArray[np.float64]


@dataclass
class Question:
    alternatives: list[dict[str, float]]
    right: list[bool]


def lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def words(text: str) -> str:
    return " " + " ".join(re.findall(r"[^\W_]+", text.lower())) + " "


def question(sample: Json, reply: Json) -> Question:
    kind = "option" if "options" in sample else "rule"
    steps = [step["detail"].split("\n", 2) for step in reply["steps"] if step["name"] == kind]
    pairs = [[pair.split("=") for pair in step[1].split()] for step in steps]
    alternatives = [{name: float(value) for name, value in listed} for listed in pairs]
    if kind == "option":
        letters = [chr(ord("A") + number) for number in range(len(steps))]
        return Question(alternatives, [letter in sample["answers"] for letter in letters])

    def has_facts(text: str) -> bool:
        found = [any(words(wording) in words(text) for wording in fact) for fact in sample["facts"]]
        return bool(found) and all(found)

    right = [has_facts(step[2]) for step in steps]
    return Question([*alternatives, {}], [*right, not any(right)])


def read(folder: Path) -> list[Question]:
    replies = {reply["id"]: reply for reply in lines(folder / "run/predictions.jsonl")}
    samples = lines(folder / "questions.jsonl")
    return [question(sample, replies[sample["id"]]) for sample in samples]


def softmax(logits: Floats, among: NDArray[np.bool_]) -> Floats:
    masked = np.where(among, logits, -np.inf)
    odds = np.exp(masked - masked.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fit(questions: list[Question], names: list[str], ridge: float) -> Floats:
    """Maximises the probability of each question's right alternatives together."""
    questions = [each for each in questions if len(each.right) > 1]
    shape = (len(questions), max(len(each.right) for each in questions))
    features = np.zeros((*shape, len(names)))
    present, right = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
    for row, each in enumerate(questions):
        for column, alternative in enumerate(each.alternatives):
            features[row, column] = [alternative.get(name, 0.0) for name in names]
            present[row, column], right[row, column] = True, each.right[column]

    # The penalty is on each feature's effect, whatever its scale. A constant has no spread, and so none.
    penalty = ridge * features[features.any(axis=2)].var(axis=0) + 1e-6
    weights = np.zeros(len(names))
    for _ in range(200):
        logits = features @ weights
        given = softmax(logits, present)
        gradient = np.einsum("qa,qaf->f", softmax(logits, right) - given, features)
        centred = features - np.einsum("qa,qaf->qf", given, features)[:, None]
        curvature = np.einsum("qa,qaf,qag->fg", given, centred, centred) + np.diag(penalty)
        weights += 0.5 * np.linalg.solve(curvature, gradient - penalty * weights)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--without", nargs="*", default=[], metavar="FEATURE")
    parser.add_argument("--ridge", type=float, default=3.0)
    arguments = parser.parse_args()
    questions = [each for folder in arguments.folders for each in read(folder)]
    seen = (name for each in questions for listed in each.alternatives for name in listed)
    names = [name for name in dict.fromkeys(seen) if name not in arguments.without]
    for name, weight in zip(names, fit(questions, names, arguments.ridge), strict=True):
        print(f"{name} = {weight:.2f}")


if __name__ == "__main__":
    main()
