"""Has transformers save tiny random checkpoints of the newer families, and answer conversations of several turns.

Each is asked under a template written here, and under its makers' own as the trl package has it. Those are not kept in
this repository: ROADVQA_TEST_TEMPLATES names their folder.
"""

import os
from pathlib import Path
from typing import Any

import torch
import transformers
from smolvlm import FIXTURES
from tiny_families import (
    CHAT,
    CLIPS,
    HALVES,
    LAYERS,
    PICTURES,
    SLIVERS,
    chatml,
    decoder,
    each_part,
    internvl_processor,
    prepare,
    record,
    save,
    tokenizer_with,
)
from tiny_models import NOISE

TEXT_TURNS: list[list[Any]] = [
    ["Is the road wet?"],
    [{"system": "Be brief."}, " May I park?\n"],
    ["May I park?", {"reply": "No."}, "And at night?"],
    [{"system": "Sé breve."}, "Wet?", {"reply": "Yes, very."}, "Why?", {"reply": "Rain."}, "How long?"],
]
PICTURE_TURNS: list[list[Any]] = [
    [(NOISE, 70, 50), "Wet?", {"reply": "Yes."}, "Why?"],
    [{"system": "Be brief."}, (NOISE, 40, 40), "Wet?", {"reply": "No."}, (NOISE, 20, 64), "And this?"],
]
CLIP_TURNS: list[list[Any]] = [[(NOISE, 50, 37, 9, 2.0), "Wet?", {"reply": "Yes."}, (NOISE, 30, 30), "And here?"]]


def record_published(name: str, template: str, model: Any, processor: Any, cases: list[Any], **sampling: Any) -> None:
    processor.chat_template = (Path(os.environ["ROADVQA_TEST_TEMPLATES"]) / f"{template}.jinja").read_text()
    record(f"{name}.{template}", model, processor, cases, **sampling)


def qwen3_vl() -> None:
    special = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer = tokenizer_with([*CHAT, *special])
    start, end, image, video = special
    patches = {"patch_size": 4, **HALVES}
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(**patches, size={"shortest_edge": 4 * 64, "longest_edge": 120 * 64}),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(**patches, size={"shortest_edge": 16 * 64, "longest_edge": 400 * 64}),
        chat_template=chatml(each_part(start + image + end, start + video + end)),
    )
    vision = {"hidden_size": 16, "intermediate_size": 24, "depth": 3, "num_heads": 2, "out_hidden_size": 16}
    rotation = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    config = transformers.Qwen3VLConfig(
        vision_config={**vision, "patch_size": 4, "num_position_embeddings": 36, "deepstack_visual_indexes": [0, 1]},
        text_config=decoder(tokenizer, head_dim=16, num_hidden_layers=3, rope_parameters=rotation),
        **{
            f"{name}_token_id": tokenizer.convert_tokens_to_ids(token)
            for name, token in zip(["vision_start", "vision_end", "image", "video"], special, strict=True)
        },
        tie_word_embeddings=True,
    )
    model = prepare(transformers.Qwen3VLForConditionalGeneration(config), tokenizer, "<|im_end|>")
    save("tiny-qwen3-vl", model, processor)
    turns = TEXT_TURNS + PICTURE_TURNS + CLIP_TURNS
    record("tiny-qwen3-vl", model, processor, PICTURES + SLIVERS + CLIPS + turns)
    record_published("tiny-qwen3-vl", "qwen3_vl", model, processor, turns)


def internvl3_5() -> None:
    processor = internvl_processor()
    tokenizer = processor.tokenizer
    config = transformers.InternVLConfig(
        vision_config={**LAYERS, "image_size": 32, "patch_size": 8, "attention_bias": True},
        text_config=decoder(tokenizer, model_type="qwen3", head_dim=16),
        image_token_id=tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>"),
        image_seq_length=4,
        tie_word_embeddings=False,
    )
    model = prepare(transformers.InternVLForConditionalGeneration(config), tokenizer, "<|im_end|>")
    save("tiny-internvl3_5", model, processor)
    record("tiny-internvl3_5", model, processor, PICTURES + CLIPS + TEXT_TURNS + PICTURE_TURNS, num_frames=8)


def text_model(model_type: str, special: list[str], templates: list[str], **settings: Any) -> None:
    tokenizer = tokenizer_with(special)
    tokenizer.bos_token, tokenizer.eos_token = special[0], special[-1]
    tokenizer.chat_template = chatml("{{ turn.content }}")
    config = transformers.AutoConfig.for_model(model_type, **decoder(tokenizer, **settings))
    model = prepare(transformers.AutoModelForCausalLM.from_config(config), tokenizer, special[-1])
    save(name := f"tiny-{model_type}", model, tokenizer)
    record(name, model, tokenizer, TEXT_TURNS)
    for template in templates:
        record_published(name, template, model, tokenizer, TEXT_TURNS)


def llama() -> None:
    stretch = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    special = ["<|begin_of_text|>", *CHAT, "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    rotation = {"rope_type": "llama3", "rope_theta": 500.0, **stretch}
    text_model("llama", special, ["llama3_2", "smollm2"], rope_parameters=rotation, tie_word_embeddings=True)


def qwen2() -> None:
    text_model("qwen2", CHAT, ["qwen2_5"])


def qwen3() -> None:
    text_model("qwen3", CHAT, ["qwen3", "qwen3_instruct_2507"], head_dim=16, tie_word_embeddings=True)


def earlier_families() -> None:
    for name, template in [("tiny-qwen", "qwen2_5_vl"), ("tiny-smolvlm2", "smolvlm")]:
        model = transformers.AutoModelForImageTextToText.from_pretrained(FIXTURES / name, dtype=torch.float32)
        processor = transformers.AutoProcessor.from_pretrained(FIXTURES / name)
        pillow = getattr(transformers, type(processor.image_processor).__name__.removesuffix("Pil") + "Pil")
        processor.image_processor = pillow.from_pretrained(FIXTURES / name)
        record_published(name, template, model, processor, TEXT_TURNS + PICTURE_TURNS)


def smollm2() -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    record("smollm2-135m", model, transformers.AutoTokenizer.from_pretrained(name), TEXT_TURNS, logit_stride=97)


if __name__ == "__main__":
    for family in [qwen3_vl, internvl3_5, llama, qwen2, qwen3, earlier_families, smollm2]:
        torch.manual_seed(0)
        family()
