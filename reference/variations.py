"""Writes what transformers, PEFT and sentence-transformers give for the tiny checkpoints under less usual settings."""

import json
import shutil

import peft
import torch
import transformers
from embedders import TEXTS
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from smolvlm import FIXTURES, write_lines
from tiny_families import edit, reply
from training import FIXTURES as ADAPTERS
from training import SAMPLES, encode, load

# tiny-qwen ties its head to its embeddings.
TIED: dict[str, dict[str, object]] = {
    "saved-embeddings": {"modules_to_save": ["embed_tokens"]},
    "saved-head": {"modules_to_save": ["lm_head"]},
    "saved-tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "lora-embeddings": {"target_modules": ["embed_tokens"]},
    "lora-head": {"target_modules": ["lm_head"]},
}


def repetition_penalty() -> None:
    model = load(FIXTURES / "tiny-qwen")
    model.generation_config.repetition_penalty = 1.5
    processor = transformers.AutoProcessor.from_pretrained(FIXTURES / "tiny-qwen")
    write_lines(FIXTURES / "tiny-qwen-penalty.jsonl", [reply(model, processor, ["Is it wet? Is it dark?"], None)])


def tied_adapters() -> None:
    for name, settings in TIED.items():
        torch.manual_seed(0)
        config = peft.LoraConfig(**{"r": 2, "target_modules": ["o_proj"], **settings})
        model, folder = peft.get_peft_model(load(FIXTURES / "tiny-qwen"), config), ADAPTERS / "tied" / name
        with torch.no_grad():
            for value in model.parameters():
                value += 0.1 * torch.randn_like(value) * value.requires_grad
        model.save_pretrained(folder)
        edit(folder / "adapter_config.json", lambda config: config.update(base_model_name_or_path="tiny-qwen"))
        (folder / "README.md").unlink()
        with torch.no_grad():
            loaded = peft.PeftModel.from_pretrained(load(FIXTURES / "tiny-qwen"), folder)
            logits = loaded(**encode("tiny-qwen", SAMPLES[0])).logits[0, -1, ::7].tolist()
        (folder / "logits.json").write_text(json.dumps(logits) + "\n")


def vectors(model: SentenceTransformer, name: str) -> None:
    ways = {"plain": model.encode, "query": model.encode_query, "document": model.encode_document}
    rounded = {way: embed(TEXTS, normalize_embeddings=True).astype(float).round(6) for way, embed in ways.items()}
    write_lines(FIXTURES / f"{name}.jsonl", [{"texts": TEXTS, **{way: rows.tolist() for way, rows in rounded.items()}}])


def embedders() -> None:
    torch.manual_seed(0)
    encoder = modules.Transformer(str(FIXTURES / "tiny-bert"), max_seq_length=40)
    layers = [encoder, modules.Pooling(16, "cls"), modules.Dense(16, 8), modules.Normalize()]
    prompts = {"query": "ask ", "document": "tell ", "alike": "same "}
    shutil.rmtree(folder := FIXTURES / "tiny-bert-dense", ignore_errors=True)
    model = SentenceTransformer(modules=layers, prompts=prompts, default_prompt_name="alike", device="cpu")
    model.save(str(folder), create_model_card=False)
    vectors(SentenceTransformer(str(folder), device="cpu"), "tiny-bert-dense")

    # The prefixes are those of its model card.
    prompts = {"query": "query: ", "document": "passage: "}
    e5 = SentenceTransformer("intfloat/e5-small-v2", prompts=prompts, default_prompt_name="query", device="cpu")
    vectors(e5, "e5-small-v2")


if __name__ == "__main__":
    repetition_penalty()
    tied_adapters()
    embedders()
