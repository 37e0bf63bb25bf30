"""Run by check_vision.sh. Makes a text PDF, a scan, a photo, a Word file and junk, and has a real model read them."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import docx
import openpyxl
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from reportlab.pdfgen.canvas import Canvas

INVOICES = {
    "text.pdf": ("Harbour Print", 1240.5, "2026-03-14"),
    "scan.pdf": ("Northwind Tools", 317.55, "2026-04-02"),
    "photo.jpg": ("Alder Bakery", 86.2, "2026-05-21"),
    "word.docx": ("Kestrel Freight", 950.75, "2026-06-30"),
}
COMMAND = ("map", "--each=invoices/*", "--attach={path}", "Read this invoice")
RUNS = {  # a server that ignores response_format needs a model that can write JSON unaided, or a plainer question
    "invoices.xlsx": (*COMMAND, "--extract=vendor,total:number,due:date"),
    "totals.xlsx": (*COMMAND[:-1], "What is the total? Answer with the number."),
}


def lines_of(name):
    vendor, total, due = INVOICES[name]
    return ["INVOICE", f"Vendor: {vendor}", f"Total: {total:.2f}", f"Due: {due}"]


def drawn(name):
    picture = Image.new("RGB", (900, 600), "white")
    text, font = "\n".join(lines_of(name)), ImageFont.load_default(52)
    ImageDraw.Draw(picture).multiline_text((70, 80), text, "black", font, spacing=40)
    return picture


def make_folder(folder):
    folder.mkdir()
    canvas, document = Canvas(str(folder / "text.pdf")), docx.Document()
    for at, line in enumerate(lines_of("text.pdf")):
        canvas.drawString(70, 760 - 20 * at, line)
    canvas.save()
    drawn("scan.pdf").convert("L").save(folder / "scan.pdf")
    askew = drawn("photo.jpg").rotate(3, Image.BICUBIC, expand=True, fillcolor="tan")
    askew.filter(ImageFilter.GaussianBlur(1)).save(folder / "photo.jpg")
    for line in lines_of("word.docx"):
        document.add_paragraph(line)
    document.save(folder / "word.docx")
    (folder / "junk.bin").write_bytes(random.Random(1).randbytes(4000))


def rows_from(root, table):
    command = [sys.executable, "-m", "batchcode", *RUNS[table], f"--out={table}"]
    subprocess.run(command, cwd=root, env={**os.environ, "BATCHCODE_HOME": str(root / "home")})
    head, *rows = openpyxl.load_workbook(root / table).active.values
    print(*(row[1:2] + row[3:] for row in rows), sep="\n", flush=True)
    return {row[1]: dict(zip(head, row, strict=True)) for row in rows}


def main(url, model):
    with tempfile.TemporaryDirectory() as scratch:
        make_folder((root := Path(scratch)) / "invoices")
        (root / "home" / "model").mkdir(parents=True)
        profile = {"url": url, "model": model, "auth": "none", "parallel": 1, "temperature": 0}
        profile |= {"max_output_tokens": 200, "request_timeout_seconds": 600}
        (root / "home" / "model" / "deepseek-flash.txt").write_text(json.dumps(profile))  # the default's name
        fields, totals = (rows_from(root, table) for table in RUNS)
    typed = [name for name, (_, total, _) in INVOICES.items() if fields[name]["total"] == total]
    plain = [name for name, (_, total, _) in INVOICES.items() if str(total) in str(totals[name]["answer"])]
    print(f"The right total as a field: {typed}. In a plain answer: {plain}.")
    has_seen = {"scan.pdf", "photo.jpg"} <= {*typed, *plain}
    return not (has_seen and fields["junk.bin"]["error"].startswith("UNSUPPORTED_FILE"))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
