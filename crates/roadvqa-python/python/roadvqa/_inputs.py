"""Paths, pictures and documents, as the native module takes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from PIL import Image, ImageOps

Path: TypeAlias = "str | os.PathLike[str]"
Paths: TypeAlias = "Path | Iterable[Path]"


class Array(Protocol):
    def __array__(self) -> Any: ...


Picture: TypeAlias = "Path | bytes | Image.Image | Array"
Pictures: TypeAlias = "Picture | Iterable[Picture]"


def listed(given: Any) -> list[Any]:
    """One path, text or picture stands for a list of it."""
    is_one = isinstance(given, str | bytes | os.PathLike | Image.Image)
    if is_one or (hasattr(given, "__array__") and 0 < getattr(given, "ndim", 0) < 4 and given.dtype != object):
        return [given]
    return [] if given is None else list(given)


def from_array(given: Array) -> Image.Image:
    array = given.__array__()
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (3, 4)):
        raise ValueError(f"a picture's shape must be (height, width) or (height, width, 3 or 4), not {array.shape}")
    if array.dtype.kind == "f" and array.size and 0 <= array.min() and array.max() <= 1:
        array = (array * 255).round().astype("uint8")
    if array.dtype != "uint8":
        raise ValueError(f"a picture must be uint8, or floats from 0 to 1, not {array.dtype} of another range")
    return Image.fromarray(array)


def picture(given: Picture) -> Any:
    if isinstance(given, str | bytes | os.PathLike):
        return given
    if not isinstance(given, Image.Image):
        if not hasattr(given, "__array__"):
            raise TypeError(f"a picture is a path, bytes, a Pillow image or an array, not {type(given).__name__}")
        given = from_array(given)
    # As a file is read: upright, at 8 bits, and with white behind what is transparent.
    image = ImageOps.exif_transpose(given)
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda level: level / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.width, image.height, image.convert("RGB").tobytes()


def question(
    text: str, images: Pictures, video: Path | None = None, options: Iterable[str] = (), system: str | None = None
) -> dict[str, Any]:
    pictures = [picture(image) for image in listed(images)]
    return {"question": text, "images": pictures, "video": video, "options": listed(options), "system": system}


def documents(docs: Paths | None, texts: Mapping[str, str] | None, **others: Any) -> dict[str, Any]:
    return {"docs": listed(docs), "texts": list((texts or {}).items()), **others}


def name(model: Path | None) -> str:
    """Of a model that can be left out."""
    return "none" if model is None else os.fspath(model)
