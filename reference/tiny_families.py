"""Has transformers save a tiny random checkpoint of each further family, with its outputs.

The templates are written here, each in the manner of its family's own.
"""

import itertools
import json
import re
import shutil
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from smolvlm import FIXTURES, open_on_white, repeated, write_lines
from tiny_models import NOISE, randomise
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.video_utils import VideoMetadata

LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
CHAT = ["<|im_start|>", "<|im_end|>"]
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SYSTEM = "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"

# A model is asked not to reason, and is told no date but its template's own.
TEMPLATE_SETTINGS = {"enable_thinking": False, "date_string": "26 Jul 2024"}

# A picture is a file with a width and a height. A clip also has a number of frames and their rate.
PICTURES: list[list[Any]] = [
    *([(NOISE, *size), "Wet?"] for size in [(32, 32), (1, 1), (200, 120), (45, 131), (300, 70), (90, 400), (17, 23)]),
    ["This\n", (NOISE, 70, 50), "\nor ", (NOISE, 20, 64), "\n\né?"],
    ["No picture."],
]
SLIVERS: list[list[Any]] = [[(NOISE, *size), "Wet?"] for size in [(300, 7), (5, 700)]]
CLIPS: list[list[Any]] = [[(NOISE, 50, 37, 40, 12.5), "Wet?"], ["See ", (NOISE, 21, 90, 300, 25.0), " now."]]


def tokenizer_with(special: list[str], **names: Any) -> Any:
    vocabulary = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, extra_special_tokens=names)


def chatml(content: str) -> str:
    turn = "<|im_start|>{{ turn.role }}\n" + content + "<|im_end|>\n"
    return "{% for turn in messages %}" + turn + "{% endfor %}<|im_start|>assistant\n "


def each_part(image: str, video: str) -> str:
    choice = f"{{'image': '{image}', 'video': '{video}'}}[part.type] or part.text"
    return "{% for part in turn.content %}{{ " + choice + " }}{% endfor %}"


def decoder(tokenizer: Any, **more: Any) -> dict[str, Any]:
    return {**LAYERS, "num_key_value_heads": 1, "vocab_size": len(tokenizer), "max_position_embeddings": 4096, **more}


def prepare(model: Any, tokenizer: Any, end: str) -> Any:
    model = randomise(model)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(end)
    with torch.no_grad():
        # Only letters are likely, so that answers are text.
        others = set(range(len(model.lm_head.weight))) - set(
            tokenizer.convert_tokens_to_ids(list(string.ascii_letters))
        )
        model.lm_head.weight[sorted(others)] *= 0.1
    return model


def save(name: str, model: Any, processor: Any) -> Path:
    shutil.rmtree(folder := FIXTURES / name, ignore_errors=True)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    for file in folder.glob("*.json"):
        edit(file, lambda _: None)
    return folder


def edit(file: Path, change: Callable[[dict[str, Any]], Any]) -> None:
    settings = json.loads(file.read_text())
    change(settings)
    file.write_text(json.dumps(settings, ensure_ascii=False, separators=(",", ":")) + "\n")


def reply(
    model: Any, processor: Any, parts: list[Any], system: str | None, logit_stride: int = 5, **sampling: Any
) -> dict[str, Any]:
    noise, media = open_on_white(FIXTURES / NOISE), {"images": [], "videos": []}  # type: ignore[var-annotated]
    turns: list[dict[str, Any]] = [{"role": "user", "content": []}]
    options: dict[str, Any] = {}
    for part in [{"system": system}, *parts] if system else parts:
        content = turns[-1]["content"]
        match part:
            case str():
                content.append({"type": "text", "text": part})
            case {"system": text}:
                turns.insert(0, {"role": "system", "content": [{"type": "text", "text": text}]})
            case {"reply": text}:
                turns.append({"role": "assistant", "content": [{"type": "text", "text": text}]})
                turns.append({"role": "user", "content": []})
            case (_, width, height):
                content.append({"type": "image"})
                media["images"].append(repeated(noise, width, height))
            case (_, width, height, count, rate):
                content.append({"type": "video"})
                # Each frame starts one row further down.
                strip = np.asarray(repeated(noise, width, height + count))
                media["videos"].append(np.stack([strip[frame : frame + height] for frame in range(count)]))
                metadata = VideoMetadata(total_num_frames=count, fps=rate, duration=count / rate)
                options = {"video_metadata": [[metadata]], "do_sample_frames": True, **sampling}
    if isinstance(processor, transformers.PreTrainedTokenizerBase):
        turns = [turn | {"content": "".join(part["text"] for part in turn["content"])} for turn in turns]
        options = {"add_special_tokens": False}
    text = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False, **TEMPLATE_SETTINGS)
    given = {kind: [found] for kind, found in media.items() if found}
    inputs = processor(text=[text], **given, **options, return_tensors="pt")
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=32, output_logits=True, return_dict_in_generate=True
    )
    prompt = inputs["input_ids"][0].tolist()
    generated = output.sequences[0, len(prompt) :].tolist()
    return {
        "detail": "high",
        "parts": parts,
        "prompt": [[token, len(list(run))] for token, run in itertools.groupby(prompt)],
        "logit_stride": logit_stride,
        "logits": [round(logit, 5) for logit in output.logits[0][0, ::logit_stride].tolist()],
        "generated": len(generated),
        "answer": processor.decode(generated, skip_special_tokens=True).strip(),
    }


def record(name: str, model: Any, processor: Any, cases: list[Any], system: str | None = None, **sampling: Any) -> None:
    write_lines(FIXTURES / f"{name}.jsonl", [reply(model, processor, parts, system, **sampling) for parts in cases])


def renamed(weights: dict[str, Any], renames: list[tuple[str, str]]) -> dict[str, Any]:
    for old, new in renames:
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    return weights


def smolvlm2() -> None:
    tokenizer = tokenizer_with([*CHAT, "<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>"])
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    # With a video, the processor puts its own template in place of this one, which writes the same.
    template = (
        "<|im_start|>{% for turn in messages %}User:{{ '' if turn.content[0].type == 'image' else ' ' }}"
        + each_part("<image>", "")
        + "<end_of_utterance>\n{% endfor %}Assistant:"
    )
    videos = transformers.SmolVLMVideoProcessor(**sizes, fps=1, num_frames=7)
    processor = transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessorPil(**sizes), tokenizer, videos, image_seq_len=4, chat_template=template
    )
    config = transformers.SmolVLMConfig(
        vision_config={**LAYERS, "image_size": 32, "patch_size": 8},
        text_config=decoder(tokenizer),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    model = prepare(transformers.SmolVLMForConditionalGeneration(config), tokenizer, "<end_of_utterance>")
    save("tiny-smolvlm2", model, processor)
    record("tiny-smolvlm2", model, processor, PICTURES + SLIVERS + CLIPS)


def internvl_processor() -> Any:
    names = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer = tokenizer_with([*CHAT, *names.values()], **names, video_token="<video>")
    size = {"size": {"height": 32, "width": 32}, **IMAGENET}
    return transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessorPil(**size),
        tokenizer,
        transformers.InternVLVideoProcessor(**size),
        image_seq_length=4,
        chat_template=chatml(each_part("<IMG_CONTEXT>\\n", "<video>\\n")),
    )


def internvl() -> None:
    processor = internvl_processor()
    tokenizer = processor.tokenizer

    def build(**vision: Any) -> Any:
        config = transformers.InternVLConfig(
            vision_config={**LAYERS, "image_size": 32, "patch_size": 8, **vision},
            # As published, the model has no embedding for the last token, `<video>`.
            text_config=decoder(tokenizer, model_type="qwen2", vocab_size=len(tokenizer) - 1),
            image_token_id=tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>"),
            image_seq_length=4,
            tie_word_embeddings=False,
        )
        return prepare(transformers.InternVLForConditionalGeneration(config), tokenizer, "<|im_end|>")

    # The converted layout is tried with the largest models' tower, and the original with the others'.
    model = build(use_qk_norm=True, norm_type="rms_norm")
    save("tiny-internvl", model, processor)
    record("tiny-internvl", model, processor, PICTURES + SLIVERS + CLIPS, num_frames=8)

    model = build(attention_bias=True)
    record("tiny-internvl-original", model, processor, PICTURES + CLIPS, SYSTEM, num_frames=8)
    folder = save("tiny-internvl-original", model, processor)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name in [name for name in weights if "attention.q_proj" in name]:
        thirds = [weights.pop(name.replace("q_proj", f"{third}_proj")) for third in "qkv"]
        weights[name.replace("attention.q_proj", "attn.qkv")] = torch.cat(thirds)
    renames = [
        ("^model.language_model", "language_model.model"),
        ("^lm_head", "language_model.lm_head"),
        ("^model.vision_tower", "vision_model"),
        (r"encoder\.layer\.", "encoder.layers."),
        ("cls_token", "class_embedding"),
        ("position_embeddings", "position_embedding"),
        ("patch_embeddings.projection", "patch_embedding"),
        ("attention.projection_layer", "attn.proj"),
        ("lambda_", "ls"),
        ("layernorm_before", "norm1"),
        ("layernorm_after", "norm2"),
        ("model.multi_modal_projector.layer_norm", "mlp1.0"),
        ("model.multi_modal_projector.linear_1", "mlp1.1"),
        ("model.multi_modal_projector.linear_2", "mlp1.3"),
    ]
    save_file(renamed(weights, renames), folder / "model.safetensors")
    stretch = {"rope_theta": 10000.0, "rope_scaling": {"rope_type": "dynamic", "type": "dynamic", "factor": 2.0}}
    config = {
        "model_type": "internvl_chat",
        "llm_config": decoder(tokenizer, vocab_size=len(tokenizer) - 1, **stretch),
        "vision_config": {**LAYERS, "image_size": 32, "patch_size": 8},
        "select_layer": -1,
    }
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    (folder / "generation_config.json").write_text("{}\n")
    edit(folder / "tokenizer_config.json", lambda file: file.update(chat_template=chatml("{{ turn.content }}")))
    for file in ["chat_template.jinja", "processor_config.json"]:
        (folder / file).unlink()


def qwen() -> None:
    special = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer = tokenizer_with([*CHAT, *special])
    start, end, image, video = special
    sizes = {"patch_size": 4, "min_pixels": 4 * 64, "max_pixels": 120 * 64}
    processor = transformers.Qwen2_5_VLProcessor(
        transformers.Qwen2VLImageProcessorPil(**sizes),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(**sizes),
        chat_template=chatml(each_part(start + image + end, start + video + end)),
    )
    vision = {"hidden_size": 16, "intermediate_size": 24, "depth": 3, "num_heads": 2, "out_hidden_size": 16}
    config = transformers.Qwen2_5_VLConfig(
        vision_config={**vision, "patch_size": 4, "window_size": 24, "fullatt_block_indexes": [1]},
        text_config=decoder(tokenizer, rope_parameters={"rope_type": "default", "mrope_section": [2, 1, 1]}),
        **{
            f"{name}_token_id": tokenizer.convert_tokens_to_ids(token)
            for name, token in zip(["vision_start", "vision_end", "image", "video"], special, strict=True)
        },
        tie_word_embeddings=True,
    )
    model = prepare(transformers.Qwen2_5_VLForConditionalGeneration(config), tokenizer, "<|im_end|>")
    save("tiny-qwen", model, processor)
    record("tiny-qwen", model, processor, PICTURES + SLIVERS + CLIPS, fps=2)


def llava() -> None:
    tokenizer = tokenizer_with([*CHAT, "<image>", "<video>"])
    pinpoints = [[30 * rows, 30 * columns] for rows in range(1, 7) for columns in range(1, 7)]
    size = {"size": {"height": 30, "width": 30}, **HALVES}
    # The family's template puts media before text, and marks the text for training.
    content = "".join(
        "{% for part in turn.content | selectattr('type', 'equalto', '" + kind + "') %}" + text + "{% endfor %}"
        for kind, text in [
            ("image", "<image>"),
            ("video", "<video>"),
            ("text", "{% generation %}{{ '\\n' + part.text }}{% endgeneration %}"),
        ]
    )
    processor = transformers.LlavaOnevisionProcessor(
        transformers.LlavaOnevisionImageProcessorPil(**size, image_grid_pinpoints=pinpoints),
        tokenizer,
        transformers.LlavaOnevisionVideoProcessor(**size),
        num_image_tokens=49,
        vision_feature_select_strategy="full",
        chat_template=chatml(content),
    )
    config = transformers.LlavaOnevisionConfig(
        vision_config={
            **LAYERS,
            "model_type": "siglip_vision_model",
            "image_size": 30,
            "patch_size": 4,
            "vision_use_head": False,
        },
        text_config=decoder(tokenizer, model_type="qwen2"),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=pinpoints,
    )
    model = prepare(transformers.LlavaOnevisionForConditionalGeneration(config), tokenizer, "<|im_end|>")
    save("tiny-llava", model, processor)
    record("tiny-llava", model, processor, PICTURES + SLIVERS + CLIPS, num_frames=32)


def phi4() -> None:
    tokenizer = tokenizer_with(
        ["<|user|>", "<|end|>", "<|assistant|>", "<|image|>"], image_token="<|image|>", audio_token="<|audio|>"
    )
    template = "{% for turn in messages %}<|{{ turn.role }}|>CONTENT<|end|>{% endfor %}<|assistant|>"
    processor = transformers.Phi4MultimodalProcessor(
        transformers.Phi4MultimodalImageProcessor(size={"height": 64, "width": 64}, patch_size=2, dynamic_hd=6),
        transformers.Phi4MultimodalFeatureExtractor(),
        tokenizer,
        chat_template=template.replace("CONTENT", each_part("<|image|>", "")),
    )
    image = tokenizer.convert_tokens_to_ids("<|image|>")
    stretch = {"rope_type": "longrope", "short_factor": [1.0, 1.1, 1.2], "long_factor": [1.0, 2.0, 5.0]}
    config = transformers.Phi4MultimodalConfig(
        **decoder(tokenizer, original_max_position_embeddings=1024, pad_token_id=0, bos_token_id=0, eos_token_id=0),
        rope_parameters={**stretch, "partial_rotary_factor": 0.75},
        vision_config={
            **LAYERS,
            "num_hidden_layers": 3,
            "image_size": 64,
            "crop_size": 64,
            "patch_size": 2,
            "image_token_id": image,
        },
        audio_config={
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_blocks": 1,
            "num_attention_heads": 2,
            "ext_pw_out_channel": 8,
            "depthwise_separable_out_channel": 8,
            "nemo_conv_channels": 8,
        },
    )
    model = prepare(transformers.Phi4MultimodalForCausalLM(config), tokenizer, "<|end|>")
    # Under its default attention, transformers makes the vision tower causal when no crop is padded.
    model.set_attn_implementation("eager")
    converted, published = save("tiny-phi4", model, processor), save("tiny-phi4-published", model, processor)
    weights = {
        name: tensor for name, tensor in load_file(converted / "model.safetensors").items() if "audio" not in name
    }

    # transformers runs the weights with the adapter added; both layouts keep it apart.
    adapter: dict[str, Any] = {}
    lora = {"r": 2, "lora_alpha": 4}
    for name, weight in model.named_parameters():
        if re.fullmatch(r"model\.layers.*_proj\.weight", name):
            down, up = 0.2 * torch.randn(2, weight.shape[1]), 0.2 * torch.randn(weight.shape[0], 2)
            adapter |= {name.replace("weight", "lora_A.weight"): down, name.replace("weight", "lora_B.weight"): up}
            weight.data += 2 * up @ down
    record("tiny-phi4", model, processor, PICTURES)

    save_file(weights, converted / "model.safetensors")
    (converted / "vision-lora").mkdir()
    save_file(renamed(adapter, [("^", "base_model.model.")]), converted / "vision-lora/adapter_model.safetensors")
    (converted / "vision-lora/adapter_config.json").write_text(json.dumps(lora) + "\n")

    renames = [
        (r"^(model\.layers.*_proj)\.weight", r"\1.base_layer.weight"),
        (r"(lora_[AB])", r"\1.vision"),
        ("img_projection_up", "img_projection.0"),
        ("img_projection_down", "img_projection.2"),
        ("global_img_feature_extensor", "glb_GN"),
        ("sub_img_feature_extensor", "sub_GN"),
    ]
    save_file(renamed(weights | adapter, renames), published / "model.safetensors")
    edit(published / "config.json", lambda file: file.update(model_type="phi4mm", vision_lora=lora))
    (published / "chat_template.jinja").write_text(template.replace("CONTENT", "{{ turn.content }}"))


if __name__ == "__main__":
    for family in [smolvlm2, internvl, qwen, llava, phi4]:
        torch.manual_seed(0)
        family()
