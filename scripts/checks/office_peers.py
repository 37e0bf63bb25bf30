"""Run by check_office.sh. What other programs write, we read as they do; and they read what we write."""

import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from datetime import date, datetime, timedelta
from datetime import time as clock
from pathlib import Path

import docx
import openpyxl
import xlsxwriter

from batchcode.bulk.xlsx import write_workbook
from batchcode.documents.office import MAX_UNPACKED_ROWS, Package
from batchcode.documents.reading import read_content
from batchcode.documents.workbook import Workbook
from batchcode.failure import Failure

CELLS = [  # a value, its format, and what its author means
    ("Café 東京 🙂\nand more", "General", "Café 東京 🙂\nand more"),
    (" 007 ", "@", " 007 "),
    (501, "00000", "00501"),
    (12345678, "000-00-0000", "012-34-5678"),
    (1234.56789012345, '"$"#,##0.00', 1234.56789012345),
    (0.15, "0%", 0.15),
    (-123456789012345, "General", -123456789012345),
    (1e-20, "0.00E+00", 1e-20),
    (True, "General", True),
    (date(2026, 3, 1), "dd/mm/yyyy", "2026-03-01"),
    (datetime(2024, 2, 29, 23, 59, 59), "m/d/yy h:mm", "2024-02-29T23:59:59"),
    (clock(9, 30), "h:mm AM/PM", "09:30:00"),
    (timedelta(hours=37.5), "[h]:mm:ss", "37:30:00"),
]
WRITTEN = [  # one of our values, and what a spreadsheet should hold
    *(
        (text, text)
        for text in ("007", "=1+1", "+1", "1e5", "TRUE", " a\nb ", "<&>", "東京 🙂", "2026-02-30")
    ),
    *((number, number) for number in (12.5, -3, 123456789012345, 1e-7, True, False)),
    (10**18, str(10**18)),
    ("2026-03-01", datetime(2026, 3, 1)),
    ("2026-03-01T09:30:01", datetime(2026, 3, 1, 9, 30, 1)),
    (["a", 1], '["a",1]'),
]
PAGE = """[header]\nAcme\n[end of header]\n\n# Invoice\n\nDear Sir,\tplease\npay.\n\n1. One\n\n2. Two\n\n- Dot

| Item | Price |\n| Nuts |  |\n\nThanks\n\n[footer]\nIBAN\n[end of footer]"""
READ_ALL = """import sys; from batchcode.bulk.reading import InputFile; from batchcode.bulk.sheets import read_sheet
print(sum(1 for _ in read_sheet(InputFile(open(sys.argv[1], "rb"), "f"), set()).rows))
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])"""


def saved_again(path, ending=""):
    """The file as LibreOffice saves it."""
    folder, form = path.parent / "libreoffice", ending or path.suffix[1:]
    profile = f"-env:UserInstallation={path.parent.as_uri()}/profile"
    subprocess.run(
        ["soffice", profile, "--headless", "--convert-to", form, "--outdir", folder, path],
        capture_output=True,
    )
    return folder / f"{path.stem}.{form}"


def our_cells(path):
    with path.open("rb") as file:
        book = Workbook(Package(file, path.name, MAX_UNPACKED_ROWS))
        rows = ((sheet.name, row) for sheet in book.sheets for row in book.rows(sheet))
        return {(name, row.number, at + 1): value for name, row in rows for at, value in row.cells.items()}


def our_text(path):
    with path.open("rb") as file:
        return read_content(file, path.name).text


def differences(found, expected):
    pairs = zip(found, expected, strict=False)
    wrong = [f"{it!r} for {due!r}" for it, due in pairs if (it, type(it)) != (due, type(due))]
    return wrong + [f"{len(found)} values for {len(expected)}"] * (len(found) != len(expected))


def by_openpyxl(path, is_1904):
    book = openpyxl.Workbook()
    book.epoch = openpyxl.utils.datetime.MAC_EPOCH if is_1904 else book.epoch
    for at, (value, code, _) in enumerate(CELLS, 1):
        book.active.cell(at, 1, value).number_format = code
    book.save(path)
    return path


def by_xlsxwriter(path, is_1904):
    with xlsxwriter.Workbook(path, {"date_1904": is_1904, "constant_memory": is_1904}) as book:
        sheet = book.add_worksheet()
        for at, (value, code, _) in enumerate(CELLS):
            sheet.write(at, 0, value, book.add_format({"num_format": code}))
    return path


def workbooks(folder):
    for write in (by_openpyxl, by_xlsxwriter):
        for is_1904 in (False, True):
            path = write(folder / f"{write.__name__}{'_1904' * is_1904}.xlsx", is_1904)
            for each in (path, saved_again(path)):
                yield (
                    each.relative_to(folder),
                    differences([*our_cells(each).values()], [it for *_, it in CELLS]),
                )
    book = openpyxl.Workbook()
    book.active.append(["=0.1+0.25", '="00"&"7"', "=1/0", "=2>1", "=DATE(2026,3,1)"])
    book.active["E1"].number_format = "yyyy-mm-dd"
    book.save(path := folder / "formulas.xlsx")
    found = [*our_cells(saved_again(path)).values()]
    yield (
        "formulas that LibreOffice has calculated",
        differences(found, [0.35, "007", "#DIV/0!", True, "2026-03-01"]),
    )


def word_files(folder):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Acme"
    document.sections[0].footer.paragraphs[0].text = "IBAN"
    document.add_heading("Invoice")
    document.add_paragraph("Dear ").add_run("Sir,\tplease\npay.").bold = True
    for text, style in (("One", "List Number"), ("Two", "List Number"), ("Dot", "List Bullet")):
        document.add_paragraph(text, style)
    table = document.add_table(2, 2)
    table.cell(0, 0).text, table.cell(0, 1).text = "Item", "Price"
    table.cell(1, 0).merge(table.cell(1, 1)).text = "Nuts"
    document.add_paragraph("Thanks")
    document.save(path := folder / "by_python_docx.docx")
    for each in (path, saved_again(path)):
        yield each.relative_to(folder), differences(our_text(each).split("\n"), PAGE.split("\n"))
    note = '<text:note text:note-class="footnote"><text:note-body><text:p>Net</text:p></text:note-body></text:note>'
    spaces = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "text")
    )
    (path := folder / "note.fodt").write_text(
        f'<?xml version="1.0"?><office:document {spaces} office:mimetype="application/vnd.oasis.opendocument.text">'
        f"<office:body><office:text><text:p>Pay{note}</text:p></office:text></office:body></office:document>"
    )
    yield (
        "a footnote by LibreOffice",
        differences([our_text(saved_again(path, "docx"))], ["Pay[^1]\n\n[^1]: Net"]),
    )


def our_workbook(folder):
    write_workbook(str(path := folder / "ours.xlsx"), ["value"], ([value] for value, _ in WRITTEN))
    # Without a window, LibreOffice saves no frozen pane, whoever made it.
    yield (
        "our frozen header in openpyxl",
        differences([openpyxl.load_workbook(path).active.freeze_panes], ["A2"]),
    )
    for name, each in (("openpyxl", path), ("LibreOffice", saved_again(path))):
        sheet = openpyxl.load_workbook(each, data_only=True).active
        found = [*(cell.value for cell in sheet["A"][1:]), sheet.auto_filter.ref]
        yield (
            f"our workbook in {name}",
            differences(found, [*(it for _, it in WRITTEN), f"A1:A{len(WRITTEN) + 1}"]),
        )


def flat_memory(folder):
    peaks = []
    for count in (20_000, 200_000):
        with xlsxwriter.Workbook(path := folder / "long.xlsx") as book:
            sheet, day = book.add_worksheet(), book.add_format({"num_format": "yyyy-mm-dd"})
            sheet.write_row(0, 0, ["id", "text", "customer", "amount", "day"])
            for at in range(1, count + 1):
                sheet.write_row(
                    at, 0, [at, f"Ticket {at}: the export is empty again", f"Customer {at}", at / 7]
                )
                sheet.write(at, 4, 40000 + at % 9000, day)
        start = time.monotonic()
        rows, peak = map(int, subprocess.check_output([sys.executable, "-S", "-c", READ_ALL, path]).split())
        peaks.append(peak / 1024)
        yield (
            f"{rows:,} rows in {time.monotonic() - start:.1f} s and {peaks[-1]:.0f} MiB",
            differences([rows], [count]),
        )
    yield "memory is flat", ["it grew"] * (peaks[1] > peaks[0] + 5)


def agrees(ours, cell):
    theirs = cell.value
    if isinstance(theirs, date) and isinstance(ours, str) and "-" in ours:
        return abs(datetime.fromisoformat(ours) - datetime.fromisoformat(theirs.isoformat())) <= timedelta(
            milliseconds=1
        )
    if isinstance(theirs, clock | timedelta) and isinstance(ours, str):
        hours, minutes, seconds = map(float, ours.split(":"))
        span = theirs if isinstance(theirs, timedelta) else datetime.combine(date.min, theirs) - datetime.min
        return abs(hours * 3600 + minutes * 60 + seconds - span.total_seconds()) < 0.002
    if isinstance(theirs, str):  # openpyxl leaves the escapes of control characters as they are
        return ours in (
            theirs,
            openpyxl.utils.escape.unescape(theirs).replace("\r\n", "\n").replace("\r", "\n"),
        )
    is_code = isinstance(ours, str) and "00" in cell.number_format and isinstance(theirs, int | float)
    return float(re.sub(r"[^\d.]", "", ours)) == theirs if is_code else ours == theirs


def compared(path):
    """What openpyxl or python-docx finds in a file and we do not."""
    if path.suffix == ".docx":
        document = docx.Document(path)
        theirs = " ".join(each.text for each in document.element.body.iter("{*}p"))
        ours = Counter(re.findall(r"\w", our_text(path)))
        return [f"lacks {dict(lacking)}"] if (lacking := Counter(re.findall(r"\w", theirs)) - ours) else []
    sheets, ours = openpyxl.load_workbook(path, data_only=True, read_only=True).worksheets, our_cells(path)
    for sheet in sheets:
        sheet.reset_dimensions()
    cells = ((sheet.title, cell) for sheet in sheets for row in sheet.iter_rows() for cell in row)
    theirs = {
        (name, it.row, it.column): it for name, it in cells if it.value is not None and str(it.value).strip()
    }
    wrong = [
        f"{at}: {ours.get(at)!r} for {it.value!r}"
        for at, it in theirs.items()
        if not agrees(ours.get(at), it)
    ]
    return wrong + [
        f"{at}: {ours[at]!r} is ours alone" for at in ours.keys() - theirs.keys() if str(ours[at]).strip()
    ]


def given_files(names):
    paths = [
        each for name in map(Path, names) for each in ([name] if name.is_file() else sorted(name.rglob("*")))
    ]
    agreed = 0
    for path in (each for each in paths if each.suffix in (".xlsx", ".docx")):
        try:
            problems = compared(path)
        except Failure as failure:
            problems = [f"refused: {failure.cause}"]
        except Exception as error:
            print("skip", path, f"as the other program raises {type(error).__name__}")
            continue
        agreed += not problems
        yield from [(path, problems)] * bool(problems)
    yield from [(f"{agreed} given files agree", [])] * bool(paths)


def main():
    warnings.simplefilter("ignore")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        checks = [check(Path(scratch)) for check in (workbooks, word_files, our_workbook, flat_memory)]
        for name, problems in (each for check in (*checks, given_files(sys.argv[1:])) for each in check):
            print("FAIL" if problems else "ok  ", name, *problems[:4], sep="  ", flush=True)
            failed += bool(problems)
    print(f"{failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
