"""Times transformers' object detection, from a picture's pixels to its boxes, and prints each run's seconds."""

import argparse
import json
import time

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
WARM_UPS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--precision", choices=DTYPES, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("image")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    dtype, picture = DTYPES[args.precision], Image.open(args.image).convert("RGB")
    processor = AutoImageProcessor.from_pretrained(args.model)
    # oneDNN's convolutions are fastest with the channels last.
    model = AutoModelForObjectDetection.from_pretrained(args.model, dtype=dtype).eval()
    model = model.to(memory_format=torch.channels_last)

    seconds = []
    for _ in range(WARM_UPS + args.runs):
        started = time.perf_counter()
        with torch.inference_mode():
            pixels = processor(images=picture, return_tensors="pt").pixel_values
            outputs = model(pixel_values=pixels.to(dtype, memory_format=torch.channels_last))
            processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[picture.size[::-1]])
        seconds.append(time.perf_counter() - started)
    print(json.dumps(seconds[WARM_UPS:]))


if __name__ == "__main__":
    main()
