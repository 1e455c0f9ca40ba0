"""Has transformers save a tiny random SmolVLM and embedder, with their outputs, for tests that need no download."""

import json
import string
from typing import Any

import numpy as np
import torch
import transformers
from embedders import embed
from PIL import Image
from smolvlm import FIXTURES, open_on_white, repeated, reply, write_lines
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TILE = 32
LONGEST_EDGE = {"low": TILE, "medium": 2 * TILE, "high": 4 * TILE}
TEMPLATE = (
    "<start>{% for turn in messages %}{{ turn.role | upper }}>{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}REPLY>{% endif %}"
)
NOISE = "noise.png"
SHAPES = [(32, 32), (1, 1), (200, 120), (45, 131), (300, 7), (2, 700), (90, 400), (130, 1000), (1000, 130)]


def randomise(model: Any) -> Any:
    """Moves biases and norms off their starting values too, so that leaving one out shows."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    return model.eval()


def byte_tokenizer() -> Any:
    """Bytes and one merge. As in SmolVLM-Instruct, `<global-img>` and the tiles' names are not tokens."""
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, [("Ċ", "Ċ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<start>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def smolvlm() -> None:
    tokenizer = byte_tokenizer()
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil(size={"longest_edge": 4 * TILE}, max_image_size={"longest_edge": TILE}),
        tokenizer,
        image_seq_len=4,
        chat_template=TEMPLATE,
    )
    layers = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.Idefics3Config(
        vision_config={**layers, "image_size": TILE, "patch_size": 8},
        text_config={**layers, "num_key_value_heads": 2, "vocab_size": len(tokenizer), "max_position_embeddings": 4096},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=0,
    )
    model = randomise(transformers.Idefics3ForConditionalGeneration(config))
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    with torch.no_grad():
        # Only letters are likely, so that answers are text.
        others = set(range(len(tokenizer))) - set(tokenizer.convert_tokens_to_ids(list(string.ascii_letters)))
        model.lm_head.weight[sorted(others)] *= 0.1
    model.save_pretrained(FIXTURES / "tiny-smolvlm", max_shard_size="80KB")
    processor.save_pretrained(FIXTURES / "tiny-smolvlm")

    Image.fromarray(np.random.default_rng(0).integers(0, 256, (23, 29, 4), dtype=np.uint8)).save(FIXTURES / NOISE)
    cases: list[tuple[str, list[Any]]] = [
        (detail, [(NOISE, *shape), "Wet?"]) for shape in SHAPES for detail in ["low", "high"]
    ]
    cases.append(("medium", ["This\n", (NOISE, 70, 50), "\nor ", (NOISE, 20, 64), "\n\n\né?"]))
    cases.append(("low", ["A prompt that is read in pieces. " * 70]))
    noise, lines = open_on_white(FIXTURES / NOISE), []
    for detail, parts in cases:
        inputs = [part if isinstance(part, str) else repeated(noise, part[1], part[2]) for part in parts]
        lines.append({"detail": detail, "parts": parts, **reply(model, processor, inputs, LONGEST_EDGE[detail], 5)})
    write_lines(FIXTURES / "tiny-smolvlm.jsonl", lines)


def embedder() -> None:
    folder = FIXTURES / "tiny-bert"
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(vocabulary)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=128,
    )
    randomise(transformers.BertModel(config)).save_pretrained(folder)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 128}))
    write_lines(FIXTURES / "tiny-bert.jsonl", embed(str(folder)))


if __name__ == "__main__":
    torch.manual_seed(0)
    smolvlm()
    embedder()
