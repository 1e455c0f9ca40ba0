"""The package, as a notebook uses it. The models have random weights."""

import _thread
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import roadvqa
from PIL import Image

CRATES = Path(__file__).parents[2]
FIXTURES = CRATES / "vlm-core/tests/fixtures"
NOISE = FIXTURES / "noise.png"
RULES = {
    "fog.md": "# Fog\n\nUse fog lamps under 100 metres.\n",
    "horn.md": "# Horn\n\nDo not sound the horn at night.\n",
}
SEARCH = {"embedder": FIXTURES / "tiny-bert", "reranker": None}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("ROADVQA_CACHE", str(tmp_path / "cache"))


def alone(model=FIXTURES / "tiny-smolvlm", **settings):
    return roadvqa.Assistant(model=model, detector=None, precision="f32", **settings)


def test_every_kind_of_picture_is_the_same_picture():
    assistant, image = alone(), Image.open(NOISE)
    kinds = [NOISE, str(NOISE), NOISE.read_bytes(), image, np.array(image), np.array(image) / 255, [np.array(image)]]
    scores = [assistant.ask("Which?", kind, options=["left", "right"]).probabilities for kind in kinds]
    assert scores == [scores[0]] * len(kinds)
    assert assistant.ask("Which?", image.rotate(90), options=["left", "right"]).probabilities != scores[0]
    with pytest.raises(ValueError, match="shape"):
        assistant.ask("Which?", np.zeros((3, 20, 20), "uint8"))
    with pytest.raises(roadvqa.Error, match="nowhere.png"):
        assistant.ask("Which?", "nowhere.png")


def test_a_stream_and_threads_give_the_answer():
    assistant = alone()
    whole = assistant.ask("What is it?", NOISE, max_tokens=12)
    stream = assistant.stream("What is it?", NOISE, max_tokens=12)
    pieces = list(stream)
    assert len(pieces) > 1 and "".join(pieces) == whole.answer == stream.result().answer
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: assistant.ask("What is it?", NOISE, max_tokens=12).answer, range(8))) == {
            whole.answer
        }


def test_a_function_is_the_model_and_its_answer_is_cited():
    prompts = []

    def model(prompt):
        prompts.append(prompt)
        yield from ["Use fog lamps ", "under 100 metres."]

    answer = alone(model, texts=RULES, reader=None, bare=True, **SEARCH).ask("When do I use fog lamps?", NOISE)
    assert answer.answer == "Use fog lamps under 100 metres."
    assert "fog.md" in [passage.document for passage in answer.passages if passage.cited]
    assert "100 metres" in prompts[0].text and prompts[0].images[0].size == Image.open(NOISE).size


def test_a_functions_exception_is_the_cause_and_the_assistant_lives_on():
    assistant = alone(lambda prompt: str(1 // int(prompt.text)))
    with pytest.raises(roadvqa.Error) as raised:
        assistant.ask("0")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert assistant.ask("1").answer == "1"


def test_ctrl_c_stops_native_work_which_holds_no_gil(tmp_path):
    samples = ({"id": number, "question": f"{number}?", "answer": "x"} for number in range(20_000))
    (tmp_path / "long.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    predictions, assistant = tmp_path / "run/predictions.jsonl", alone()

    def interrupt():
        while not (predictions.exists() and predictions.stat().st_size):
            time.sleep(0.01)
        _thread.interrupt_main()

    # A shell starts a background job with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        assistant.evaluate(tmp_path / "long.jsonl", tmp_path / "run")
    assert assistant.ask("Still there?", max_tokens=2).tokens.generated > 0
    sizes = [0, predictions.stat().st_size]
    while sizes[-1] != sizes[-2]:
        time.sleep(0.5)
        sizes.append(predictions.stat().st_size)
    assert len(predictions.read_text().splitlines()) < 20_000


def test_a_function_is_evaluated_and_resumes(tmp_path):
    samples = (
        {"id": at, "question": "Which?", "options": ["Go", "Stop"], "answer": right} for at, right in enumerate("ABBB")
    )
    (tmp_path / "quiz.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    calls = []
    for _ in range(2):
        assistant = alone(lambda prompt: calls.append(prompt) or "B", name="always B")
        scores = assistant.evaluate(tmp_path / "quiz.jsonl", tmp_path / "run")
        assert scores == json.loads((tmp_path / "run/scores.json").read_text())
        assert "0.75" in json.dumps(scores) and len(calls) == 4


def test_search_finds_the_rule():
    assert roadvqa.Index(texts=RULES, **SEARCH).search("sound the horn at night").passages[0].document == "horn.md"


def test_a_metric_is_its_formula():
    # ROUGE-L of pycocoevalcap: (1 + 1.2²)PR / (R + 1.2²P), here with P = 1 and R = 1/2.
    scores = roadvqa.score(["turn left", "stop"], ["turn slowly left now", ["halt", "stop"]], "rouge_l")
    [items] = scores.items.values()
    assert items == pytest.approx([2.44 * 0.5 / (0.5 + 1.44), 1])
    with pytest.raises(ValueError, match="references for 1"):
        roadvqa.score(["a", "b"], ["a"])
