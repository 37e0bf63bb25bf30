"""Workbooks as rows, as text, and as the table that --out writes."""

import io
import json
import tempfile
import tracemalloc
import unittest
import zipfile
from unittest import mock

from support import say
from support.documents import DocumentCase, docx, paragraph, png, written_sheet, xlsx
from support.mcp_host import Host

from batchcode.bulk import xlsx as writer
from batchcode.bulk.reading import InputFile
from batchcode.bulk.sheets import read_sheet
from batchcode.documents.reading import read_content

TICKETS = [["id", "text"], [(7, "000"), "Broken"], [(8, "000"), "Slow"]]


def table_in(data, wanted=()):
    table = read_sheet(InputFile(io.BytesIO(data), "f"), set(wanted))
    return [row.values for row in table.rows], {each.code: each.text for each in table.warnings}


def values_of(cells, **options):
    return [row["v"] for row in table_in(xlsx({"S": [["v"], *([it] for it in cells)]}, **options))[0]]


class Cells(unittest.TestCase):
    def test_each_is_what_its_author_means(self):
        cases = [
            ((0.1 + 0.2, "0.00"), 0.30000000000000004),
            (("19.989999999999998", '"$"#,##0.00;[Red]\\-0.00'), 19.99),
            (("1.23456789012345E+17", "General"), 123456789012345000),
            (("12.0", '0" days"'), 12),
            ((0.15, "0%"), 0.15),
            ((501, "00000"), "00501"),
            ((123456, "00000"), "123456"),
            ((12345678, "000\\-00\\-0000"), "012-34-5678"),
            ((21340012, "[<=99999]00000;00000\\-0000"), "02134-0012"),
            ((7, '"INV-"000'), "INV-007"),
            ((612345678, "\\0#########"), "0612345678"),
            ((7.5, "000.0"), "007.5"),
            ((46082, 14), "2026-03-01"),
            ((46082, "[$-407]d\\.\\ mmmm\\ yyyy;@"), "2026-03-01"),
            ((46082.395833333336, "m/d/yy h:mm AM/PM"), "2026-03-01T09:30:00"),
            ((46082.5, "mmm-yy"), "2026-03-01T12:00:00"),
            ((0.39583333333333331, 20), "09:30:00"),
            ((1.5625, "[h]:mm"), "37:30:00"),
            ((1, "h:mm"), "24:00:00"),
            ((59, 14), "1900-02-28"),
            ((2958465, 14), "9999-12-31"),
            ((2958466, 14), 2958466),
            ((-1, 14), -1),
            ('<c t="b"><v>0</v></c>', False),
            ('<c t="e"><f>1/0</f><v>#DIV/0!</v></c>', "#DIV/0!"),
            ("<c><f>1+1</f><v>2</v></c>", 2),
            ('<c t="str"><f>A1</f><v>007</v></c>', "007"),
            ('<c t="d"><v>2026-03-01T00:00:00</v></c>', "2026-03-01"),
            ('<c t="inlineStr"><is><t>a_x000D_\nb_x005F_x0041_</t></is></c>', "a\nb_x0041_"),
            ('<c t="s"><v>0</v></c>', "東京"),
        ]
        rich = "<r><t>東</t></r><r><t>京</t></r><rPh><t>トウキョウ</t></rPh>"

        found = values_of([cell for cell, _ in cases], strings=[rich])

        self.assertEqual(list(map(repr, found)), [repr(value) for _, value in cases])

    def test_a_mac_counts_days_from_1904(self):
        self.assertEqual(values_of([(44620, 14)], settings='<workbookPr date1904="1"/>'), ["2026-03-01"])

    def test_titles_and_blank_rows_go_as_in_csv_and_a_formula_with_no_value_is_reported(self):
        rows = [
            [None, "Tickets of March"],
            [],
            [None, "id", "text"],
            [None, 1, "<c><f>A1</f><v/></c>"],
            [" "],
        ]

        found, warnings = table_in(xlsx({"S": [*rows, [None, 2, "b", None, "note"]]}))

        self.assertEqual(
            found, [{"id": 1, "text": "", "column 5": ""}, {"id": 2, "text": "b", "column 5": "note"}]
        )
        self.assertEqual(
            warnings["LINES_SKIPPED"], 'f, sheet "S", row 1: skipped, as the header is on row 3.'
        )
        self.assertIn("1 formula(s) from C4", warnings["FORMULAS_NOT_CALCULATED"])

    def test_attached_it_is_the_visible_sheets_as_csv(self):
        book = xlsx(
            {"A": [["a,b", None, (7, "00")], [], [1]], "B": [["secret"]], "C": [[(46082, 14)]]}, hidden="B"
        )

        text = read_content(io.BytesIO(book), "f").text

        self.assertEqual(text, '# Sheet "A"\n\n"a,b",,07\n\n1\n\n# Sheet "C"\n\n2026-03-01')

    def test_placeholders_for_results_and_drawings_are_reported(self):
        sheets = {name: [["<c><f>A2</f><v>0</v></c>"]] for name in "AB"}
        with zipfile.ZipFile(
            data := io.BytesIO(xlsx(sheets, '<calcPr fullCalcOnLoad="1"/>')), "a"
        ) as archive:
            archive.writestr("xl/_rels/sheet0.xml.rels", '<a><b Type="x/drawing" Target="styles.xml"/></a>')

        warnings = read_content(io.BytesIO(data.getvalue()), "f").warnings

        self.assertEqual(
            [each.code for each in warnings], [*["FORMULAS_NOT_CALCULATED"] * 2, "PICTURES_NOT_SENT"]
        )
        self.assertEqual(read_content(io.BytesIO(xlsx(sheets)), "f").warnings, [])

    def test_memory_does_not_grow_with_the_rows(self):
        def peak(count):
            data = xlsx({"S": [["text"], *([f"{at:01000}"] for at in range(count))]})
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
            self.assertEqual(sum(1 for _ in read_sheet(InputFile(io.BytesIO(data), "f"), set()).rows), count)
            return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

        self.assertLess(peak(6000)[0] - peak(3000)[0], 500_000)  # the texts alone grow by 3 MB


class Rows(DocumentCase):
    def setUp(self):
        super().setUp()
        self.provider.default = lambda request: say(request.conversation.prompt)
        self.put(book_xlsx=xlsx({"Cover": [["Read me"]], "May": TICKETS, "June": [["text"], ["Late"]]}))

    def test_the_first_sheet_that_fits_is_read_unless_one_is_named(self):
        result = self.ok("map", "book.xlsx", "Say {text}")
        piped = self.ok("map", "-", "Say {text}", "--sheet=june", stdin=(self.cwd / "book.xlsx").read_bytes())
        dry = self.ok("task", "--rows=book.xlsx", "--sheet=May", "--content=Say {id}", "--dry-run")

        self.assertIn("007,Broken,completed,,Say Broken\n", result.stdout)
        self.assertRegex(result.diagnostic("OTHER_SHEETS"), 'sheet "May" is read.*"June"')
        self.assertEqual((piped.stdout.splitlines()[1], piped.stderr), ("Late,completed,,Say Late", ""))
        self.assertIn("prompt: Say 008", dry.stdout)

    def test_a_wrong_sheet_or_kind_of_file_is_refused_with_the_way_out(self):
        self.put(a_csv="text\nHi\n", a_docx=docx(paragraph("Hi")), a_xls=b"\xd0\xcf\x11\xe0\0")
        for code, hint, *words in (
            ("INVALID_ROWS", "Did you mean June?", "book.xlsx", "--sheet=Juni"),
            ("INPUT_CONFLICT", "Leave out --sheet", "a.csv", "--sheet=May"),
            ("UNSUPPORTED_FILE", "--attach", "a.docx"),
            ("UNSUPPORTED_FILE", "Save it as .xlsx", "a.xls"),
            ("INPUT_CONFLICT", "one of the inputs", "book.xlsx", "--out=book.xlsx"),
        ):
            self.assertIn(hint, self.assert_refused(code, "map", words[0], "Say {text}", *words[1:]).stderr)
        typo = self.assert_refused("INVALID_TEMPLATE", "map", "book.xlsx", "Say {txet}")
        self.assertIn('The columns of book.xlsx, sheet "May"', typo.stderr)

    def test_an_mcp_client_can_name_a_sheet_and_attach_a_picture(self):
        self.put(a_png=png())
        host = Host(self, "--workdir=.")

        rows = host.call("map_rows", path="book.xlsx", sheet="June", prompt="Say {text}")["rows"]
        host.run({"content": "Look", "attach": ["a.png"]})

        self.assertEqual(([row["answer"] for row in rows], len(self.last.media)), (["Say Late"], 1))


class Writing(DocumentCase):
    def test_cells_have_their_types_and_text_stays_text(self):
        self.put(
            rows_jsonl=json.dumps({"=id": "007", "text": "=1+1", "big": 10**18, "odd": "a\x07<b>_x0041_"})
        )
        answer = {
            "total": 12.5,
            "count": 3,
            "paid": True,
            "due": "2026-03-01",
            "items": ["a"],
            "vendor": None,
        }
        self.provider.default = say(json.dumps(answer))
        fields = "--extract=total:number,count:integer,paid:boolean,due:date,items:list,vendor"

        self.ok("map", "rows.jsonl", "Read {text}", fields, "--out=o.XLSX")

        sheet, cells = written_sheet(self.cwd / "o.XLSX")
        texts = ["007", "=1+1", str(10**18), "a_x0007_<b>_x005F_x0041_", "completed"]
        typed = [("n", "12.5"), ("n", "3"), ("b", "1"), ("yyyy-mm-dd", "46082"), ("inlineStr", '["a"]')]
        self.assertEqual(
            [it for at, it in cells.items() if at[1:] == "2"], [*(("inlineStr", it) for it in texts), *typed]
        )
        self.assertEqual((cells["A1"], sheet.find(".//{*}f")), (("inlineStr", "=id"), None))
        self.assertEqual(sheet.find(".//{*}pane").attrib["state"], "frozen")
        self.assertEqual(sheet.find("{*}autoFilter").get("ref"), "A1:L2")
        self.assertEqual([each.get("width") for each in sheet.iterfind(".//{*}col")][:3], ["10", "10", "21"])
        (row,), _ = table_in((self.cwd / "o.XLSX").read_bytes())
        self.assertEqual((row["odd"], row["due"], row["paid"]), ("a\x07<b>_x0041_", "2026-03-01", True))

    def test_a_cell_that_is_too_long_is_marked_and_reported_whenever_the_table_is_written(self):
        self.put(rows_csv="text\nHi\n")
        self.provider.default = say("🙂" * 20_000)

        for words in (("map", "rows.csv", "Say {text}", "--out=o.xlsx"), ("batch", "wait", "last")):
            self.assertIn("1 cell(s), from D2", self.ok(*words).diagnostic("CELLS_CUT"))

        text = written_sheet(self.cwd / "o.xlsx")[1]["D2"][1]
        self.assertEqual((text[-8:], len(text.encode("utf-16-le")) // 2), ("🙂… [cut]", 32_767))


class ManyRows(unittest.TestCase):
    def test_rows_past_the_limit_go_on_on_another_sheet(self):
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(writer, "MAX_ROWS", 3):
            warnings = writer.write_workbook(f"{folder}/o.xlsx", ["n"], iter([[1], [2], [3], [4]]))

            sheets = [
                [text for _, text in written_sheet(f"{folder}/o.xlsx", at)[1].values()] for at in (1, 2)
            ]
        self.assertEqual(sheets, [["n", "1", "2"], ["n", "3", "4"]])
        self.assertIn("on 2 sheets", warnings[0].text)
