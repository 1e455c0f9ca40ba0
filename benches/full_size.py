"""Saves a checkpoint of random bf16 weights with a family's published, full-size configuration.

    python benches/full_size.py internvl3-1b FOLDER
    cargo xtask bench inference --model FOLDER --detail high --precision bf16

transformers decides the tensors' names and shapes. The tokenizer and the template are the tiny test checkpoint's.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

FIXTURES = Path(__file__).parents[1] / "crates/vlm-core/tests/fixtures"
QWEN2_HALF_BILLION = {
    "model_type": "qwen2",
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "rope_theta": 1e6,
}


def smolvlm(tiny: Any, width: int, hidden: int, layers: int) -> tuple[Any, Any]:
    tiny.image_processor = transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": 512})
    tiny.image_seq_len = 64
    text = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers, "vocab_size": 49280}
    text |= {"num_attention_heads": width // 64, "num_key_value_heads": width // 192, "max_position_embeddings": 8192}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    config = transformers.Idefics3Config(
        vision_config=vision, text_config=text, image_token_id=tiny.image_token_id, scale_factor=4, pad_token_id=0
    )
    return transformers.Idefics3ForConditionalGeneration, config


def internvl(tiny: Any) -> tuple[Any, Any]:
    size = {"height": 448, "width": 448}
    tiny.image_processor, tiny.image_seq_length = transformers.GotOcr2ImageProcessor(size=size), 256
    config = transformers.InternVLConfig(
        vision_config={"attention_bias": True},
        text_config={**QWEN2_HALF_BILLION, "vocab_size": 151674},
        image_token_id=tiny.image_token_id,
        tie_word_embeddings=False,
    )
    return transformers.InternVLForConditionalGeneration, config


def qwen(tiny: Any) -> tuple[Any, Any]:
    tiny.image_processor = transformers.Qwen2VLImageProcessor(min_pixels=3136, max_pixels=12845056)
    tiny.video_processor = transformers.Qwen2VLVideoProcessor()
    text = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36, "vocab_size": 151936}
    text |= {"num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 128000}
    config = transformers.Qwen2_5_VLConfig(
        vision_config={"hidden_size": 1280, "out_hidden_size": 2048, "tokens_per_second": 2},
        text_config={**text, "rope_parameters": {"rope_type": "default", "mrope_section": [16, 24, 24]}},
        image_token_id=tiny.image_token_id,
        tie_word_embeddings=True,
    )
    return transformers.Qwen2_5_VLForConditionalGeneration, config


def llava(tiny: Any) -> tuple[Any, Any]:
    tiny.image_processor, tiny.num_image_tokens = transformers.LlavaOnevisionImageProcessor(), 729
    text = {**QWEN2_HALF_BILLION, "vocab_size": 152000}
    config = transformers.LlavaOnevisionConfig(text_config=text, image_token_index=tiny.image_token_id)
    return transformers.LlavaOnevisionForConditionalGeneration, config


def phi4(tiny: Any) -> tuple[Any, Any]:
    tiny.image_processor = transformers.Phi4MultimodalImageProcessor()
    factors = {"short_factor": [1.0] * 48, "long_factor": [2.0] * 48, "partial_rotary_factor": 0.75}
    config = transformers.Phi4MultimodalConfig(
        num_attention_heads=24,
        rope_parameters={"rope_type": "longrope", **factors},
        vision_config={"image_token_id": tiny.image_token_id},
        tie_word_embeddings=True,
    )
    return transformers.Phi4MultimodalForCausalLM, config


FAMILIES: dict[str, tuple[str, Any]] = {
    "smolvlm-256m": ("tiny-smolvlm", lambda tiny: smolvlm(tiny, 576, 1536, 30)),
    "smolvlm-500m": ("tiny-smolvlm", lambda tiny: smolvlm(tiny, 960, 2560, 32)),
    "internvl3-1b": ("tiny-internvl", internvl),
    "qwen2.5-vl-3b": ("tiny-qwen", qwen),
    "llava-onevision-0.5b": ("tiny-llava", llava),
    "phi-4-multimodal": ("tiny-phi4", phi4),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    tiny, configure = FAMILIES[args.family]
    processor = transformers.AutoProcessor.from_pretrained(FIXTURES / tiny)
    model_class, config = configure(processor)
    with torch.device("meta"):
        model = model_class(config).to(torch.bfloat16)

    # Every tensor is cut from one stretch of noise, which is much quicker than drawing billions of numbers.
    noise = (0.02 * torch.randn(1_000_003)).bfloat16()
    model.to_empty(device="cpu").tie_weights()
    for name, weight in model.named_parameters():
        for piece in weight.data.view(-1).split(len(noise)):
            piece.copy_(noise[: len(piece)] + ("norm" in name and name.endswith("weight")))
    model.generation_config.eos_token_id = 0
    model.save_pretrained(args.folder)
    processor.save_pretrained(args.folder)
    print(f"{sum(2 * weight.numel() for weight in model.parameters()) / 1e6:.0f} MB of weights")


if __name__ == "__main__":
    main()
