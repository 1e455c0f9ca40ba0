"""Writes transformers' scores and boxes for DETR, for vlm-core's parity test of the detector."""

import json
import os
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, DetrForObjectDetection

MODEL = "facebook/detr-resnet-50"
ROOT = Path(__file__).parent.parent
# Lossless, so that both sides start from the same pixels. The crop makes the second picture upright.
PICTURE, CROPS = ROOT / "examples/assets/road.png", [None, (200, 0, 420, 360)]

if __name__ == "__main__":
    torch.set_num_threads(os.cpu_count() or 1)
    processor = AutoImageProcessor.from_pretrained(MODEL, backend="pil")
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    lines = []
    for crop in CROPS:
        picture = Image.open(PICTURE).convert("RGB").crop(crop)
        with torch.no_grad():
            outputs = model(**processor(images=picture, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[picture.size[::-1]])[0]
        objects = [
            [model.config.id2label[int(label)], round(float(score), 6), [round(edge, 3) for edge in box.tolist()]]
            for label, score, box in zip(found["labels"], found["scores"], found["boxes"], strict=True)
        ]
        lines.append(json.dumps({"model": MODEL, "crop": crop, "objects": objects}) + "\n")
    (ROOT / "crates/vlm-core/tests/fixtures/detr-resnet-50.jsonl").write_text("".join(lines))
