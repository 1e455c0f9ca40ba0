"""Grows a corpus of any size from some Markdown, and writes questions about it.

Each copy of the text swaps a fifth of its longer words for others, so that new entities keep appearing.
"""

import argparse
import json
import random
import re
from pathlib import Path

WORDS_A_TOKEN = 0.75
WORDS_A_FILE = 10_000
QUESTIONS = 100
LONG_WORD = re.compile(r"\b[a-z]{5,}\b")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a folder of Markdown")
    parser.add_argument("tokens", type=int)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rng = random.Random(0)

    text = "\n\n".join(path.read_text() for path in sorted(args.text.glob("*.md")))
    paragraphs = re.sub(r"!?\[([^\]]*)\]\([^)]*\)", r"\1", text).split("\n\n")
    vocabulary = sorted(set(LONG_WORD.findall(text)))
    (args.out / "docs").mkdir(parents=True)

    sentences, position = [], 0
    for number in range(round(args.tokens * WORDS_A_TOKEN / WORDS_A_FILE)):
        swaps = {word: rng.choice(vocabulary) for word in rng.sample(vocabulary, len(vocabulary) // 5)}
        chosen, words = [], 0
        while words < WORDS_A_FILE:
            chosen.append(paragraphs[position % len(paragraphs)])
            words, position = words + len(chosen[-1].split()), position + 1
        document = "".join(str(swaps.get(piece, piece)) for piece in re.split(r"([a-z]+)", "\n\n".join(chosen)))
        (args.out / f"docs/{number:05}.md").write_text(document)
        sentences += re.findall(r"[A-Z][a-z, ]{60,110}(?=\.)", document)

    with (args.out / "questions.jsonl").open("w") as out:
        for number, sentence in enumerate(rng.choices(sentences, k=QUESTIONS)):
            print(json.dumps({"id": number, "question": f"Is it so that {sentence.lower()}?"}), file=out)


if __name__ == "__main__":
    main()
