"""Times transformers on what `roadvqa ask` does, and prints the runs as `ask --json` would."""

import argparse
import json
import subprocess
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import VideoMetadata

LONGEST_EDGE = {"low": 512, "medium": 1024, "high": 2048}
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


class Clock:
    """A streamer that notes when the prompt, and then each token, arrives."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def with_question(processor: Any, medium: str, question: str) -> Any:
    turn = [{"role": "user", "content": [{"type": medium}, {"type": "text", "text": question}]}]
    return processor.apply_chat_template(turn, add_generation_prompt=True)


def clip_inputs(processor: Any, clip: Path, question: str) -> Any:
    """The processor chooses the frames, and FFmpeg decodes only those."""
    probe = ["ffprobe", "-v", "error", "-select_streams", "V:0", "-show_streams", "-of", "json", str(clip)]
    stream = json.loads(subprocess.check_output(probe))["streams"][0]
    count, rate = int(stream["nb_frames"]), float(Fraction(stream["avg_frame_rate"]))
    metadata = VideoMetadata(total_num_frames=count, fps=rate, duration=count / rate)
    metadata.frames_indices = processor.video_processor.sample_frames(metadata).tolist()
    wanted = "+".join(f"eq(n,{index})" for index in metadata.frames_indices)
    decode = ["ffmpeg", "-v", "error", "-i", str(clip), "-vf", f"select='{wanted}'", "-fps_mode", "passthrough"]
    pixels = bytearray(subprocess.check_output([*decode, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]))
    frames = np.frombuffer(pixels, np.uint8).reshape(-1, stream["height"], stream["width"], 3)
    text = with_question(processor, "video", question)
    return processor(
        text=[text], videos=[[frames]], video_metadata=[[metadata]], do_sample_frames=False, return_tensors="pt"
    )


def ask(model: Any, processor: Any, args: argparse.Namespace, load: float) -> dict[str, Any]:
    started = time.perf_counter()
    if args.video:
        inputs = clip_inputs(processor, args.video, args.question)
    else:
        text = with_question(processor, "image", args.question)
        size = {"size": {"longest_edge": LONGEST_EDGE[args.detail]}} if "smol" in args.model.lower() else {}
        inputs = processor(text=text, images=[Image.open(args.image)], return_tensors="pt", **size)
    inputs = inputs.to(model.dtype).to(model.device)
    clock = Clock()
    cache = {"cache_implementation": "static"} if args.compile else {}
    model.generate(**inputs, do_sample=False, max_new_tokens=args.max_tokens, streamer=clock, **cache)
    tokens = clock.times[1:]
    return {
        "tokens": {"prompt": inputs["input_ids"].shape[1], "generated": len(tokens)},
        "seconds": {"load": load, "first_token": tokens[0] - started, "decode": tokens[-1] - tokens[0]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--image")
    parser.add_argument("--video", type=Path)
    parser.add_argument("--detail", choices=LONGEST_EDGE, required=True)
    parser.add_argument("--precision", choices=DTYPES, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--max-tokens", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--wait", action="store_true", help="after warming up, print a line and wait for one")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    started = time.perf_counter()
    processor = AutoProcessor.from_pretrained(args.model)
    model = AutoModelForImageTextToText.from_pretrained(
        args.model, dtype=DTYPES[args.precision], attn_implementation="sdpa"
    ).to(args.device)
    # On a GPU, a static cache makes `generate` compile the decoding step itself, into a CUDA graph.
    if args.compile and args.device == "cpu":
        model.model.text_model.compile(dynamic=False)
    load = time.perf_counter() - started

    with torch.inference_mode():
        ask(model, processor, args, load)
        if args.wait:
            input("ready\n")
        runs = [ask(model, processor, args, load) for _ in range(args.runs)]
    print(json.dumps(runs))


if __name__ == "__main__":
    main()
