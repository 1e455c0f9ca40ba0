"""Answers questions about road scenes, citing the traffic rules behind each answer.

import roadvqa

answer = roadvqa.Assistant(docs="rules/").ask("May I overtake here?", images=["road.jpg"])
print(answer.status, answer.answer)
"""

from ._assistant import Assistant, Stream
from ._index import Index
from ._jobs import Error, Model, Prompt
from ._metrics import Scores, score
from ._native import __version__
from ._results import Answer, Figure, Found, Observation, Passage, Seconds, Step, Tokens

__all__ = [
    "Answer",
    "Assistant",
    "Error",
    "Figure",
    "Found",
    "Index",
    "Model",
    "Observation",
    "Passage",
    "Prompt",
    "Scores",
    "Seconds",
    "Step",
    "Stream",
    "Tokens",
    "__version__",
    "score",
]
