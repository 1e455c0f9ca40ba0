"""Writes the binary fixtures of the datasets crate with pyarrow, openpyxl and Pillow."""

import datetime
import io
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.drawing.image import Image as SheetImage
from PIL import Image, ImageDraw

OUT = Path(__file__).parent.parent / "crates/datasets/tests/fixtures"
PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def png(colour: str) -> bytes:
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), colour).save(buffer, "PNG")
    (OUT / f"{colour}.png").write_bytes(buffer.getvalue())
    return buffer.getvalue()


def parquet(name: str, columns: dict[str, Any], compression: str = "snappy") -> None:
    (OUT / name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), OUT / name, compression=compression, row_group_size=2)


def hub_shards(red: bytes, green: bytes) -> None:
    """Every way to store a picture, in two shards of one split and one of another."""
    embedded = {"bytes": red, "path": "ignored.png"}
    linked = {"bytes": None, "path": "../green.png"}
    parquet(
        "hub/train-00000-of-00002.parquet",
        {
            "id": [1, 2, 3],
            "view": pa.array([embedded, linked, None], PICTURE),
            "question": ["Stop?", "Which apply?", "How many lanes?"],
            "options": [["Yes", "None"], ["Wet", "Dark", "Icy"], None],
            "answer": ["None", "a, c", "2"],
            "meta": [{"topic": "lights"}, {"topic": "weather"}, None],
            "day": [datetime.date(2020, 1, 2), None, None],
        },
    )
    turns = [{"from": "human", "value": "<image>\nChanged?"}, {"from": "gpt", "value": "Yes."}]
    parquet(
        "hub/train-00001-of-00002.parquet",
        {
            "id": [4],
            "frames": pa.array([[embedded, {"bytes": green, "path": None}]], pa.list_(PICTURE)),
            "conversations": [turns],
        },
        "zstd",
    )
    parquet(
        "hub/test-00000-of-00001.parquet",
        {"question": ["Go?"], "choices": [["Yes", "No"]], "answer": [1]},
        "gzip",
    )


def lingoqa() -> None:
    """A question's rows are apart, and its id recurs in another segment."""
    segments = ["s1", "s2", "s1"]
    parquet(
        "lingoqa.parquet",
        {
            "question_id": ["q1", "q1", "q1"],
            "segment_id": segments,
            "images": [[f"images/val/{name}/{n}.jpg" for n in range(5)] for name in segments],
            "question": ["Why stop?"] * 3,
            "answer": ["Red light", "A queue", "The light is red"],
        },
    )


def workbooks() -> None:
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    book.active.append(["Question", "What the learner is asked"])
    sheet = book.create_sheet("Quiz")
    rows: list[list[Any]] = [
        ["Theory test, spring"],
        [],
        ["ID", "Image", "Question", "Option A", "Option B", "Option C", "Correct answer"],
        [1, "red.png", "Which limit applies?", 30, 50.5, "None", "None"],
        [2, None, "How much longer is braking?", 0.07, 0.5, None, "b"],
        [],
        [3, "green.png", "=1+1", True, False, datetime.date(2020, 1, 2), "a, c"],
        [4, None, "Broken?", "#REF!", "No", None, "A"],
    ]
    for row in rows:
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    sheet["D5"].number_format = sheet["E5"].number_format = "0%"
    sheet["XFD1048576"] = " "
    book.save(OUT / "quiz.xlsx")

    book = openpyxl.Workbook()
    book.active.title = "Day"
    for sheet in [book.active, book.create_sheet("Night")]:
        sheet.append(["index", "question", "answer", "category", "prediction"])
        sheet.append([0, f"{sheet.title}?", "Yes", "light", "No"])
    book.save(OUT / "two-sheets.xlsx")


def pasted() -> None:
    """Pictures that lie over the first and the third question's rows."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["question", "picture", "answer"])
    for number in range(3):
        sheet.append([f"Question {number}?", None, "Yes"])
    for colour, cell in [("red", "B2"), ("green", "B4")]:
        sheet.add_image(SheetImage(OUT / f"{colour}.png"), cell)
    book.save(OUT / "pasted.xlsx")


def outlines() -> None:
    """Boxes as CODA-LM's converter draws them: whole, fractional, and over the edge."""
    image = Image.new("RGB", (32, 24))
    for x, y, width, height in [(2, 3, 9, 7), (14.6, 1.2, 8.7, 6.5), (25, 15, 20, 20)]:
        ImageDraw.Draw(image).rectangle([x, y, x + width, y + height], outline="red", width=2)
    image.save(OUT / "outlines.png")


if __name__ == "__main__":
    hub_shards(png("red"), png("green"))
    lingoqa()
    workbooks()
    pasted()
    outlines()
