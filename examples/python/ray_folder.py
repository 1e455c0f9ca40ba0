"""Asks one question of every picture in a folder, spread over a Ray cluster, and prints a line of JSON for each.

    pip install ray
    python examples/python/ray_folder.py photos/ "How many cars are there?" --workers 2

With RAY_ADDRESS set it joins that cluster, whose nodes need only the package: the pictures are sent to them.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import ray
import roadvqa
from ray.util import ActorPool

PICTURES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}


class Worker:
    """Loads the models once."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.assistant = roadvqa.Assistant(**settings)

    def ask(self, question: str, name: str, picture: bytes) -> dict[str, Any]:
        try:
            answer = self.assistant.ask(question, images=[picture])
        except roadvqa.Error as error:
            return {"file": name, "error": str(error)}
        return {"file": name, "value": answer.value, "status": answer.status, "answer": answer.answer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--model")
    parser.add_argument("--detector", default="default")
    args = parser.parse_args()

    ray.init(log_to_driver=False, runtime_env={"env_vars": {"RAYON_NUM_THREADS": str(args.threads)}})
    remote = ray.remote(Worker).options(num_cpus=args.threads)
    pool = ActorPool([remote.remote({"model": args.model, "detector": args.detector}) for _ in range(args.workers)])
    files = sorted(file for file in args.folder.rglob("*") if file.suffix.lower() in PICTURES)
    for row in pool.map(lambda worker, file: worker.ask.remote(args.question, str(file), file.read_bytes()), files):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
