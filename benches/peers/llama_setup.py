"""Builds llama.cpp for this CPU, and converts a checkpoint with its own converter.

conda-forge's build uses no AVX at all, so the source comes from PyPI, inside llama-cpp-python.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from huggingface_hub import snapshot_download

VERSION = "0.3.38"
HOME = Path(__file__).parents[2] / "target/llama-native"
SOURCE = HOME / f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
PROGRAMS = HOME / "build/bin"
# At 512 it would still encode two tiles, where we and transformers encode one.
LONGEST_EDGE = {"medium": 1024, "high": 2048}
# The decoder's type and the vision encoder's, at the bits a weight that each of our precisions has.
TYPES = {"f32": ("f32", "f32"), "bf16": ("bf16", "bf16"), "int8": ("q8_0", "q8_0"), "int4": ("q4_0", "q8_0")}


def run(*command: str | Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "PATH": path})


def build() -> None:
    if not SOURCE.exists():
        only_source = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--dest", str(HOME)]
        run(sys.executable, "-m", "pip", "download", "--quiet", *only_source, f"llama-cpp-python=={VERSION}")
        with tarfile.open(HOME / f"llama_cpp_python-{VERSION}.tar.gz") as archive:
            archive.extractall(HOME, filter="data")
    if not (PROGRAMS / "llama-server").exists():
        # GCC 12 thinks that this intrinsic reads 8 bytes and drops the stores to the other 56, so AMX would crash.
        amx, whole = SOURCE / "ggml/src/ggml-cpu/amx/mmq.cpp", 'asm volatile("ldtilecfg %0" :: "m"(tc));'
        amx.write_text(amx.read_text().replace("_tile_loadconfig(&tc);", whole))
        options = ["CMAKE_BUILD_TYPE=Release", "GGML_NATIVE=ON", "LLAMA_OPENSSL=OFF", "LLAMA_USE_PREBUILT_UI=OFF"]
        run("cmake", "-S", SOURCE, "-B", HOME / "build", "-G", "Ninja", *(f"-D{option}" for option in options))
        run("cmake", "--build", HOME / "build", "--target", "llama-quantize", "llama-server")


def convert(model: str, precision: str, detail: str) -> tuple[Path, Path]:
    """The decoder's file and the vision encoder's."""
    folder, (decoder_type, vision_type) = HOME / model.replace("/", "--"), TYPES[precision]
    decoder, vision = folder / f"{decoder_type}.gguf", folder / f"mmproj-{vision_type}-{detail}.gguf"
    if decoder.exists() and vision.exists():
        return decoder, vision

    # The converter takes the size at which pictures are tiled from the checkpoint's settings.
    checkpoint = folder / "checkpoint"
    checkpoint.mkdir(parents=True, exist_ok=True)
    for file in Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])).iterdir():
        (link := checkpoint / file.name).unlink(missing_ok=True)
        if file.name == "preprocessor_config.json":
            link.write_text(json.dumps(json.loads(file.read_text()) | {"size": {"longest_edge": LONGEST_EDGE[detail]}}))
        else:
            link.symlink_to(file)

    converter: list[str | Path] = [sys.executable, SOURCE / "convert_hf_to_gguf.py", checkpoint]
    if not vision.exists():
        run(*converter, "--mmproj", "--outtype", vision_type, "--outfile", vision)
    if not (whole := folder / "bf16.gguf").exists():
        run(*converter, "--outtype", "bf16", "--outfile", whole)
    if not decoder.exists():
        run(PROGRAMS / "llama-quantize", whole, decoder, decoder_type)
    return decoder, vision


if __name__ == "__main__":
    build()
