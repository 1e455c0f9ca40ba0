"""Times SmolVLM's vision encoder or DETR in OpenVINO and ONNX Runtime, picture by picture in turn with ours.

Each gets an error from transformers in f32. Static scales are calibrated on other photographs than those that are timed.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from runtimes_setup import RUNTIMES, Run
from transformers import AutoModelForImageTextToText, AutoModelForObjectDetection

HOME = Path("target/runtimes")
TIMED_PICTURES, CALIBRATION_PICTURES = 4, 8
# Long enough for the threads of the runtime before to go to sleep.
PAUSE_SECONDS = 0.05
SURE = 0.5


class Encoder(torch.nn.Module):
    """A tile to its features, without the masks that padded tiles need."""

    mean, deviation = 0.5, 0.5

    def __init__(self, name: str) -> None:
        super().__init__()
        whole = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
        self.tower, self.scale = whole.model.vision_model, whole.config.scale_factor
        self.size = (self.tower.config.image_size,) * 2

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        embeddings = self.tower.embeddings
        state = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2) + embeddings.position_embedding.weight
        return self.tower.post_layernorm(self.tower.encoder(inputs_embeds=state).last_hidden_state)

    def table(self, outputs: list[np.ndarray]) -> np.ndarray:
        """As ours comes, with each square of patches in one row."""
        _, patches, width = outputs[0].shape
        side = round(patches**0.5) // self.scale
        return outputs[0].reshape(side, self.scale, side, self.scale * width).swapaxes(1, 2).ravel()

    def error(self, found: np.ndarray, exact: np.ndarray) -> float:
        """The length of the difference, over that of the features."""
        return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


class Detector(torch.nn.Module):
    """A dashcam's picture, at the size that the processor gives it, to each query's probabilities and box."""

    mean, deviation, size = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), (1333, 750)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.detr = AutoModelForObjectDetection.from_pretrained(name, dtype=torch.float32)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.detr(pixel_values=pixels)
        return outputs.logits.softmax(-1), outputs.pred_boxes

    def table(self, outputs: list[np.ndarray]) -> np.ndarray:
        """As ours comes: for each query its best score, and its edges as shares of the picture."""
        scores, (centres, sizes) = outputs[0][0, :, :-1].max(-1), np.split(outputs[1][0], 2, -1)
        return np.column_stack([scores, centres - sizes / 2, centres + sizes / 2]).ravel()

    def error(self, found: np.ndarray, exact: np.ndarray) -> float:
        """Over the sure boxes, the mean of the greatest difference from the one most like it, in score or an edge."""
        found, exact = found.reshape(-1, 5), exact.reshape(-1, 5)
        sure = exact[exact[:, 0] >= min(SURE, exact[:, 0].max())]
        return float(np.abs(sure[:, None] - found).max(-1).min(-1).mean())


def prepare(network: Any, photos: list[Path], folder: Path) -> list[tuple[Path, np.ndarray]]:
    """Each photograph at the network's size: as a file for us, and normalised for the peers."""
    prepared = []
    for number, photo in enumerate(photos):
        picture = Image.open(photo).convert("RGB").resize(network.size, Image.Resampling.LANCZOS)
        picture.save(path := folder / f"{number}.png")
        pixels = (np.asarray(picture) / 255 - network.mean) / network.deviation
        prepared.append((path, np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)))
    return prepared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["encoder", "detector"])
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--ours", required=True, help="the program of benches/src/bin/vision-bench.rs")
    parser.add_argument("--model", required=True)
    parser.add_argument("--peer", action="append", choices=RUNTIMES, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--turns", type=int, required=True)
    args = parser.parse_args()
    # The converters log to standard output, through handlers that they made when they were imported.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_grad_enabled(False)
    network: Any = (Encoder if args.measure == "encoder" else Detector)(args.model).eval()
    key = hashlib.sha256(repr((args.model, [photo.name for photo in args.photos])).encode()).hexdigest()[:12]
    (folder := HOME / f"{args.measure}-{key}").mkdir(parents=True, exist_ok=True)
    pictures = prepare(network, args.photos, folder)
    timed = pictures[:: -(-len(pictures) // TIMED_PICTURES)]
    others = [pixels for path, pixels in pictures if path not in dict(timed)] or [timed[0][1]]
    calibration = others[:: -(-len(others) // CALIBRATION_PICTURES)]

    def theirs(run: Run) -> Callable[[Path, np.ndarray], tuple[float, np.ndarray]]:
        def timed_run(_: Path, pixels: np.ndarray) -> tuple[float, np.ndarray]:
            started = time.perf_counter()
            outputs = run(pixels)
            return time.perf_counter() - started, network.table(outputs)

        return timed_run

    command = [args.ours, args.measure, args.model, str(args.threads)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ours(path: Path, _: np.ndarray) -> tuple[float, np.ndarray]:
        assert process.stdin and process.stdout
        print(path, file=process.stdin, flush=True)
        return float(process.stdout.readline()), np.fromfile(path.with_suffix(".f32"), np.float32)

    entrants: dict[tuple[str, str], Any] = {("ours", "auto"): ours}
    for peer in args.peer:
        for variant, run in RUNTIMES[peer](network, calibration, folder, args.threads):
            entrants[peer, variant] = theirs(run)
    exact = []
    for _, pixels in timed:
        outputs = network(torch.from_numpy(pixels))
        exact.append(network.table([part.numpy() for part in (outputs if isinstance(outputs, tuple) else [outputs])]))

    for entrant in entrants.values():
        entrant(*timed[0])
    seconds = {name: np.zeros((args.turns, len(timed))) for name in entrants}
    errors = {name: np.zeros(len(timed)) for name in entrants}
    for turn, number in np.ndindex(args.turns, len(timed)):
        for name, entrant in entrants.items():
            time.sleep(PAUSE_SECONDS)
            seconds[name][turn, number], table = entrant(*timed[number])
            errors[name][number] = network.error(table, exact[number])
    process.communicate()
    rows = [
        {"peer": name[0], "variant": name[1], "seconds": seconds[name].mean(1).tolist(), "error": errors[name].mean()}
        for name in entrants
    ]
    print(json.dumps(rows), file=results, flush=True)


if __name__ == "__main__":
    main()
