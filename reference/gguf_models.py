"""Writes SmolVLM-256M and all-MiniLM-L6-v2 as GGUF files, for the tests against llama.cpp's server.

llama.cpp's own converter needs gigabytes of PyTorch. These two models need only its `gguf` package.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

Tensors = dict[str, Any]
MAX_LAYERS = 64


def download(name: str) -> tuple[Path, dict[str, Any], Tensors]:
    """The checkpoint's folder, its configuration, and its floating-point tensors in f32."""
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    tensors = {}
    for key, stored in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        if stored["dtype"] == "BF16":
            widened = np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16
            tensors[key] = widened.view(np.float32).reshape(stored["shape"])
        elif stored["dtype"] == "F32":
            tensors[key] = np.frombuffer(stored["data"], np.float32).reshape(stored["shape"])
    return folder, json.loads((folder / "config.json").read_text()), tensors


def vocabulary(folder: Path) -> tuple[list[str], list[Any]]:
    """The tokens in the order of their ids, and their types."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    return tokens, [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]


def add_transformer_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])


def finish(writer: Any, architecture: Any, tensors: Tensors) -> None:
    """Writes the file, with those of the tensors that the architecture has a name for."""
    names = gguf.get_tensor_name_map(architecture, n_blocks=MAX_LAYERS)
    for key, tensor in tensors.items():
        if name := names.get_name(key, try_suffixes=(".weight", ".bias")):
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_decoder(path: Path, folder: Path, config: dict[str, Any], tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    add_transformer_shape(writer, config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens, types = vocabulary(folder)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    renamed = {}
    for key, tensor in tensors.items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary positions pair a head's two halves in transformers, and neighbouring rows in llama.cpp.
            halves = tensor.reshape(-1, 2, config["head_dim"] // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        renamed[key.replace("text_model.", "")] = tensor
    finish(writer, gguf.MODEL_ARCH.LLAMA, renamed)


def write_vision_tower(path: Path, config: dict[str, Any], tensors: Tensors) -> None:
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    # The checkpoint's own 2048 would make seventeen tiles of each picture.
    writer.add_vision_preproc_image_size(vision["image_size"])
    finish(writer, gguf.MODEL_ARCH.MMPROJ, tensors)


def write_embedder(path: Path, folder: Path, config: dict[str, Any], tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, "bert")
    add_transformer_shape(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)

    def respell(token: str, kind: Any) -> str:
        """WordPiece marks the pieces that continue a word, and llama.cpp those that start one."""
        if kind == gguf.TokenType.CONTROL:
            return token
        return token[2:] if token.startswith("##") else "▁" + token

    tokens, types = vocabulary(folder)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(respell, tokens, types)))
    writer.add_token_types(types)
    writer.add_token_type_count(config["type_vocab_size"])
    finish(writer, gguf.MODEL_ARCH.BERT, {key: value for key, value in tensors.items() if "pooler" not in key})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--without-smolvlm", action="store_true")
    args = parser.parse_args()
    (out := args.out).mkdir(parents=True, exist_ok=True)

    write_embedder(out / "minilm.gguf", *download("sentence-transformers/all-MiniLM-L6-v2"))
    if args.without_smolvlm:
        return

    folder, config, tensors = download("HuggingFaceTB/SmolVLM-256M-Instruct")
    seeing = {key: tensors.pop(key) for key in list(tensors) if "vision_model" in key or "connector" in key}
    write_decoder(out / "smolvlm.gguf", folder, config["text_config"], tensors)
    write_vision_tower(out / "mmproj-smolvlm.gguf", config, seeing)


if __name__ == "__main__":
    main()
