"""Prints pycocoevalcap's corpus scores, all but SPICE, for JSON Lines of candidate and references."""

import json
import sys
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


def tokenize(groups: list[list[str]]) -> dict[int, list[str]]:
    captions = [[{"caption": " ".join(text.splitlines())} for text in texts] for texts in groups]
    return PTBTokenizer().tokenize(dict(enumerate(captions)))


def main() -> None:
    # Started first, Java loads its tables on another core while Python does the rest.
    meteor = Meteor()
    with Path(sys.argv[1]).open(encoding="utf-8") as lines:
        items = [json.loads(line) for line in lines]
    references = tokenize([item["references"] for item in items])
    candidates = tokenize([[item["candidate"]] for item in items])

    bleu, _ = Bleu(4).compute_score(references, candidates, verbose=0)
    corpus = {f"bleu_{order}": score for order, score in enumerate(bleu, 1)}
    for name, scorer in [("rouge_l", Rouge()), ("cider", Cider()), ("meteor", meteor)]:
        corpus[name], _ = scorer.compute_score(references, candidates)
    print(json.dumps({"corpus": corpus}))


if __name__ == "__main__":
    main()
