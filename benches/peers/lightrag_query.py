"""Times LightRAG's hybrid query on a corpus that `retrieval-bench` has indexed, with the models left out.

LightRAG is given chunks of its own default size, and for each about as many entities and relations as its
language model would extract. They come from our index, whose graph is several times as large.
"""

import asyncio
import json
import logging
import re
import sqlite3
import sys
import time
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from lightrag import LightRAG, QueryParam
from lightrag.utils import EmbeddingFunc, Tokenizer

DIMENSIONS = 384
CHUNK_WORDS = 900
ENTITIES_A_CHUNK = 15


class Quarters:
    """Four characters are a token. Counting so costs next to nothing."""

    def encode(self, text: str) -> range:
        return range(len(text) // 4)

    def decode(self, _tokens: list[int]) -> str:
        raise NotImplementedError


async def embed(texts: list[str], **_: Any) -> np.ndarray:
    vectors = np.zeros((len(texts), DIMENSIONS), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.split(r"\W", text.lower()):
            vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def no_model(*_: Any, **__: Any) -> str:
    raise NotImplementedError


def graph(index: Path) -> dict[str, list[dict[str, Any]]]:
    database, mentioned = sqlite3.connect(index), defaultdict(list)
    for *passage, name in database.execute("SELECT document, passage, name FROM mentions JOIN entities ON id = entity"):
        mentioned[tuple(passage)].append(name)

    found: dict[str, list[dict[str, Any]]] = {"chunks": [], "entities": [], "relationships": []}
    words: list[str] = []
    described: dict[str, str] = {}
    for *passage, text in database.execute("SELECT document, passage, prose FROM texts"):
        words += text.split()
        described |= {name: text for name in mentioned[tuple(passage)] if " " in name}
        if len(words) >= CHUNK_WORDS:
            source, names = {"source_id": str(len(found["chunks"]))}, list(described)
            names = names[:: max(1, len(names) // ENTITIES_A_CHUNK)][:ENTITIES_A_CHUNK]
            found["chunks"].append({"content": " ".join(words), **source})
            for name, other in zip(names, names[1:] + names[:1], strict=True):
                about = {"description": described[name], **source}
                found["entities"].append({"entity_name": name, "entity_type": "thing", **about})
                if name != other:
                    found["relationships"].append({"src_id": name, "tgt_id": other, "keywords": name, **about})
            words, described = [], {}
    return found


async def main(folder: Path) -> None:
    logging.disable(logging.INFO)
    rag = LightRAG(
        working_dir=str(folder / "lightrag"),
        llm_model_func=no_model,
        embedding_func=EmbeddingFunc(embedding_dim=DIMENSIONS, func=embed),
        tokenizer=Tokenizer("quarters", Quarters()),
        enable_llm_cache=False,
    )
    await rag.initialize_storages()
    started = time.perf_counter()
    await rag.ainsert_custom_kg(graph(folder / "hashed.db"))
    indexing, seconds = time.perf_counter() - started, []

    for line in (folder / "questions.jsonl").read_text().splitlines():
        question = json.loads(line)["question"]
        keywords = re.findall(r"\w{5,}", question)
        # The paper's five entities and three chunks, where LightRAG's defaults are 40 and 20.
        settings = QueryParam(
            mode="hybrid", top_k=5, chunk_top_k=3, enable_rerank=False, ll_keywords=keywords, hl_keywords=keywords[:2]
        )
        started = time.perf_counter()
        result = await rag.aquery_data(question, settings)
        seconds.append(time.perf_counter() - started)
        assert result["data"]["chunks"], question
    await rag.finalize_storages()
    print(json.dumps({"indexing": indexing, "queries": seconds}))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
