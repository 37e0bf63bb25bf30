"""Small pictures, PDFs and Office files, made from scratch, and the base class of the tests that use them."""

import io
import json
import re
import shutil
import struct
import unittest
import zipfile
import zlib
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from . import anthropic, chat, responses
from .case import CliTestCase
from .mapping import rows_in

needs_poppler = unittest.skipUnless(shutil.which("pdftoppm"), "poppler is not installed")
SCAN, BLANK = "a scan", ""  # as the text of a PDF's page
_SPACE = "http://schemas.openxmlformats.org"
_RELATION = f"{_SPACE}/officeDocument/2006/relationships"


def png(width=64, height=32, padding=b""):
    """Only one of 64 by 32 has as many pixels as its header says."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(65 * 32)))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"tEXt", b"a\0" + padding) + pixels + chunk(b"IEND", b"")


def jpeg(width, height):
    """It has a thumbnail of another size among its metadata, as a camera's picture does."""

    def frame(width, height):
        return b"\xff\xc2\0\x0b\x08" + struct.pack(">HH", height, width) + b"\1\1\x11\0"

    thumbnail = b"Exif\0\0\xff\xd8" + frame(16, 12) + b"\xff\xd9"
    metadata = b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    return b"\xff\xd8" + metadata + b"\xff" + frame(width, height) + b"\xff\xda\0\2 data \xff\xd9"


def gif(width, height, frames=1):
    frame = b"!\xf9\4\0\0\0\0\0," + struct.pack("<4HB", 0, 0, width, height, 0) + b"\2\2,,\0"
    return b"GIF89a" + struct.pack("<HH3B", width, height, 0x80, 0, 0) + b"," * 6 + frame * frames + b";"


def webp(width, height, form="VP8 ", flags=0):
    data = {
        "VP8 ": b"\0\0\0\x9d\1\x2a" + struct.pack("<HH", width, height),
        "VP8L": b"\x2f" + struct.pack("<I", width - 1 | height - 1 << 14) + bytes(5),
        "VP8X": bytes([flags, 0, 0, 0]) + (width - 1 | height - 1 << 24).to_bytes(6, "little"),
    }[form]
    return b"RIFF" + struct.pack("<I", 22) + b"WEBP" + form.encode() + struct.pack("<I", 10) + data


def pdf(*pages, is_encrypted=False):
    """A page that starts with SCAN is a picture, with any text that follows. Without one, the file is all ASCII."""
    pixels = zlib.compress(bytes(600 * 600))
    scan = b"/Subtype/Image/Width 600/Height 600/ColorSpace/DeviceGray/BitsPerComponent 8/Filter/FlateDecode"
    has_scan = any(text.startswith(SCAN) for text in pages)
    kids = " ".join(f"{5 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        b"<<%s/Length %d>>stream\n%s\nendstream" % (scan, len(pixels), pixels) if has_scan else b"null",
    ]
    for text in pages:
        lines = "".join(f"({line}) Tj T* " for line in text.removeprefix(SCAN).splitlines())
        drawn = (
            "q 600 0 0 100 0 0 cm /S Do Q " * text.startswith(SCAN) + f"BT /F 9 Tf 11 TL 20 780 Td {lines}ET"
        )
        page = f"/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R/Resources<</Font<</F 3 0 R>>/XObject<</S 4 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{page}>>".encode())
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream".encode())
    data, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(i)(i)]" * is_encrypted
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{lock}>>\nstartxref\n{len(data)}\n%%EOF\n"
    return data + (table + trailer).encode()


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def _office(main, content, parts):
    """`parts` is {name: (kind, XML)}, and each one's relation has its name for an ID."""

    def relations(kinds):
        listed = (
            f'<Relationship Id="{it}" Type="{_RELATION}/{kind}" Target="{it}.xml"/>' for it, kind in kinds
        )
        return f'<Relationships xmlns="{_SPACE}/package/2006/relationships">{"".join(listed)}</Relationships>'

    folder, name = main.split("/")
    members = {"_rels/.rels": relations([(main, "officeDocument")]), f"{main}.xml": content}
    members[f"{folder}/_rels/{name}.xml.rels"] = relations((it, kind) for it, (kind, _) in parts.items())
    return zipped(members | {f"{folder}/{it}.xml": xml for it, (_, xml) in parts.items()})


def paragraph(text, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t>{escape(text)}</w:t></w:r></w:p>"


def docx(body, **parts):
    """Each keyword names a part, such as styles or header1, and gives what is inside its root."""
    spaces = f'xmlns:w="{_SPACE}/wordprocessingml/2006/main" xmlns:r="{_RELATION}"'
    others = {name: (name.rstrip("123"), f"<w:root {spaces}>{xml}</w:root>") for name, xml in parts.items()}
    return _office("word/document", f"<w:document {spaces}><w:body>{body}</w:body></w:document>", others)


def xlsx(sheets, settings="", strings=(), hidden=()):
    """`sheets` is {name: rows}. A cell is a text, a number, None, (number, format), or XML if it starts with <c."""
    shared, formats = list(strings), ["General"]

    def cell(value, place):
        if isinstance(value, str) and value.startswith("<c"):
            return value.replace("<c", f'<c r="{place}"', 1)
        if isinstance(value, str):
            shared.append(f"<t>{escape(value)}</t>")
            return f'<c r="{place}" t="s"><v>{len(shared) - 1}</v></c>'
        number, code = value if isinstance(value, tuple) else (value, "General")
        formats.extend({code} - set(formats))
        return f'<c r="{place}" s="{formats.index(code)}"><v>{number}</v></c>'

    def row(values, number):
        cells = (cell(it, f"{chr(65 + at)}{number}") for at, it in enumerate(values) if it is not None)
        return f'<row r="{number}">{"".join(cells)}</row>'

    space, parts, listed = f'xmlns="{_SPACE}/spreadsheetml/2006/main"', {}, ""
    for at, (name, rows) in enumerate(sheets.items()):
        data = "".join(row(values, number) for number, values in enumerate(rows, 1))
        parts[f"sheet{at}"] = "worksheet", f"<worksheet {space}><sheetData>{data}</sheetData></worksheet>"
        listed += (
            f'<sheet name="{name}" state="{"hidden" if name in hidden else "visible"}" r:id="sheet{at}"/>'
        )
    ids = [code if isinstance(code, int) else 200 + at for at, code in enumerate(formats)]
    own = (
        f'<numFmt numFmtId="{200 + at}" formatCode={quoteattr(str(it))}/>' for at, it in enumerate(formats)
    )
    styles = "".join(f'<xf numFmtId="{each}"/>' for each in ids)
    parts["styles"] = "styles", f"<s {space}><numFmts>{''.join(own)}</numFmts><cellXfs>{styles}</cellXfs></s>"
    parts["strings"] = "sharedStrings", f"<sst {space}>{''.join(f'<si>{it}</si>' for it in shared)}</sst>"
    book = f'<workbook {space} xmlns:r="{_RELATION}">{settings}<sheets>{listed}</sheets></workbook>'
    return _office("xl/workbook", book, parts)


def written_sheet(path, number=1):
    """A sheet of one of our workbooks, and its cells by place as (kind, text). A date's kind is its format."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: ElementTree.fromstring(archive.read(name)) for name in archive.namelist()}
    sheet, styles = parts[f"xl/worksheets/sheet{number}.xml"], parts["xl/styles.xml"]
    codes = {
        each.get("numFmtId"): each.get("formatCode").replace("\\", "") for each in styles.find("{*}numFmts")
    }
    kinds = [codes.get(each.get("numFmtId"), "n") for each in styles.find("{*}cellXfs")]
    return sheet, {
        cell.get("r"): (cell.get("t") or kinds[int(cell.get("s", 0))], "".join(cell.itertext()))
        for cell in sheet.iterfind(".//{*}c")
    }


class DocumentCase(CliTestCase):
    """Adds a profile for each protocol, named like it, whose provider takes PDFs. `mock` sees, but takes none."""

    PROTOCOLS = ("chat", "responses", "anthropic")

    def setUp(self):
        super().setUp()
        for name, wire in zip(self.PROTOCOLS, (chat, responses, anthropic), strict=True):
            provider = "anthropic" if wire is anthropic else "openai"
            self.add_profile(name, url=self.provider.url_for(wire), provider=provider)

    def put(self, **contents):
        """Writes files into the current folder; the last _ of a name is its dot."""
        for name, content in contents.items():
            self.write("cwd/" + re.sub("_([^_]*)$", r".\1", name), content)

    @property
    def last(self):
        return self.provider.requests[-1].conversation

    def blobs(self):
        return [path.read_bytes() for path in self.home.path.glob("state/blobs/*")]

    def map_files(self, pattern, *flags, **options):
        """Runs a map over files. Returns its result, and its rows by the files' names."""
        result = self.batchcode("map", f"--each={pattern}", "--attach={path}", "Read this", *flags, **options)
        return result, {row["name"]: row for row in rows_in(result.stdout) if "name" in row}

    def json_lines(self, name):
        return list(map(json.loads, (self.cwd / name).read_text(encoding="utf-8").splitlines()))
