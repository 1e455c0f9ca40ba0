"""Scores pairs with pycocoevalcap, nltk and rouge-score.

Alone, it writes the expected values of vqa-metrics' tests. With `--check ROADVQA`, it scores 2,000 pairs of varied
text with that program too, and lists every score that differs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import nltk
from metrics_pairs import AWKWARD, Item, pairs, strewn, wordnet_folder, write
from nltk.translate.meteor_score import meteor_score
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from rouge_score.rouge_scorer import RougeScorer

EXPECTED = Path(__file__).parent.parent / "crates/vqa-metrics/tests/expected"
TOLERANCE = 1e-6

# For each metric, the corpus's score and each item's.
Scores = dict[str, tuple[float, list[float]]]

SCENES = [
    ["The automobile halted because children were crossing.", "A car stops as a child crosses the road."],
    [
        "Drivers ought to reduce speed in order to avoid a crash.",
        "A driver should slow down so as to prevent accidents.",
    ],
    ["A lot of lorries are parked next to the kerb.", "Many trucks wait beside the curb.", "Parked vans line it."],
    ["the bus and the van and the bike wait at the light", "at the light the bike and the bus wait and the van waits"],
    ["Generalised relational signalling tries dying happily.", "The general relation signals, tried, dies happy."],
    ["Yes.", "yes", "No, not yet."],
    ["", "Keep left."],
]


def tokenize(texts: list[str]) -> list[str]:
    """Each text's PTB tokens. The tokeniser looks across lines, so a fixed sentence opener follows each."""
    lines = [[{"caption": " ".join(text.splitlines())}, {"caption": "The"}] for text in texts]
    return [tokens for tokens, _ in PTBTokenizer().tokenize(dict(enumerate(lines))).values()]


def nltk_meteor(candidates: dict[int, list[str]], references: dict[int, list[str]]) -> list[float]:
    with tempfile.TemporaryDirectory() as data:
        corpus = Path(data, "corpora", "wordnet")
        corpus.mkdir(parents=True)
        # nltk seeks by byte offset, which holds only with the original line ends.
        for file in wordnet_folder().iterdir():
            (corpus / file.name).write_bytes(file.read_bytes().replace(b"\r\n", b"\n"))
        nltk.data.path.insert(0, data)
        return [
            meteor_score([text.split() for text in references[index]], candidate.split())
            for index, [candidate] in candidates.items()
        ]


def score(items: list[Item]) -> Scores:
    meteor = Meteor()
    tokens = iter(tokenize([text for item in items for text in (item["candidate"], *item["references"])]))
    candidates, references = {}, {}
    for index, item in enumerate(items):
        candidates[index] = [next(tokens)]
        references[index] = [next(tokens) for _ in item["references"]]

    means = {"meteor_nltk": nltk_meteor(candidates, references)}
    rouge = RougeScorer(["rouge1", "rouge2", "rougeL"])
    best = [rouge.score_multi(item["references"], item["candidate"]) for item in items]
    means |= {f"{kind}_f": [scores[kind].fmeasure for scores in best] for kind in rouge.rouge_types}

    scores = {name: (fmean(values), values) for name, values in means.items()}
    bleu = zip(*Bleu(4).compute_score(references, candidates, verbose=0), strict=True)
    scores |= {f"bleu_{order}": result for order, result in enumerate(bleu, 1)}
    for name, scorer in [("rouge_l", Rouge()), ("cider", Cider()), ("meteor", meteor)]:
        scores[name] = scorer.compute_score(references, candidates)
    return scores


def write_expected() -> None:
    draw = random.Random(0)
    groups = list(SCENES)
    for start in range(0, len(AWKWARD), 4):
        groups.append([strewn(text, AWKWARD[start : start + 4], draw) for text in draw.choice(SCENES)])
    items: list[Item] = [
        {"id": index, "candidate": texts[0], "references": texts[1:]} for index, texts in enumerate(groups)
    ]
    scores = score(items)
    for index, item in enumerate(items):
        item["scores"] = {name: round(float(values[index]), 9) for name, (_, values) in scores.items()}

    EXPECTED.mkdir(exist_ok=True)
    write(items, EXPECTED / "items.jsonl")
    corpus = {name: round(float(total), 9) for name, (total, _) in scores.items()}
    (EXPECTED / "corpus.json").write_text(json.dumps(corpus, indent=2) + "\n")
    texts = [f"{token} or {token}" for token in AWKWARD]
    rows = [{"text": text, "tokens": tokens} for text, tokens in zip(texts, tokenize(texts), strict=True)]
    write(rows, EXPECTED / "tokens.jsonl")


def count_differences(roadvqa: str, items: list[Item]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        write(items, Path(folder, "pairs.jsonl"))
        ours = json.loads(subprocess.check_output([roadvqa, "score", Path(folder, "pairs.jsonl"), "--json"]))
    differences = 0
    for name, (total, values) in score(items).items():
        errors = [abs(row["scores"][name] - value) for row, value in zip(ours["items"], values, strict=True)]
        corpus_error = abs(ours["corpus"][name] - total)
        print(f"{name:12} corpus {total:.6f}, off by {corpus_error:.1e}; items off by at most {max(errors):.1e}")
        differing = [item for item, error in zip(items, errors, strict=True) if error > TOLERANCE]
        for item in differing:
            print(f"  differs: {item}")
        differences += len(differing) + (corpus_error > TOLERANCE)
    return differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="ROADVQA", help="the program to compare with the reference tools")
    parser.add_argument("--seed", type=int, default=1, help="for other pairs")
    arguments = parser.parse_args()
    if arguments.check:
        sys.exit(1 if count_differences(arguments.check, pairs(2000, arguments.seed)) else 0)
    write_expected()
