"""Word files as text, and what any Office file is refused for."""

import io
import random
import unittest
import zipfile
from unittest import mock

from support.documents import docx, paragraph, xlsx, zipped

from batchcode.documents import office
from batchcode.documents.reading import read_content
from batchcode.failure import Failure

PICTURE = '<w:p><w:r><w:drawing><w:docPr descr="A logo"/><w:blip/></w:drawing></w:r></w:p>'


def read(data, name="f"):
    return read_content(io.BytesIO(data), name)


def item(text, list_id, depth=0):
    return paragraph(text, f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>')


def level(depth, form, text):
    fields = f'<w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
    return f'<w:lvl w:ilvl="{depth}">{fields}</w:lvl>'


def run(content):
    return f"<w:r>{content if content.startswith('<') else f'<w:t>{content}</w:t>'}</w:r>"


def row(*cells):
    return (
        "<w:tr>"
        + "".join(f"<w:tc>{it if it.startswith('<') else paragraph(it)}</w:tc>" for it in cells)
        + "</w:tr>"
    )


class Word(unittest.TestCase):
    def test_the_parts_of_a_page_come_in_order(self):
        styles = '<w:style w:styleId="Titre2"><w:name w:val="heading 2"/></w:style>'
        notes = "".join(
            f'<w:footnote w:id="{at}">{paragraph(it)}</w:footnote>' for at, it in ((2, "Net"), (7, "EUR"))
        )
        marks = [run(f'<w:footnoteReference w:id="{at}"/>') for at in (7, 2)]
        wide = f'<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>{paragraph("Total")}'
        table = f"<w:tbl>{row('a|b', paragraph('x') + paragraph('y'), '')}{row(wide, '12')}</w:tbl>"
        margins = '<w:headerReference w:type="default" r:id="header1"/><w:footerReference r:id="footer1"/>'
        unused = '<w:headerReference w:type="first" r:id="header2"/>'
        body = (
            paragraph("Invoice", '<w:pStyle w:val="Titre2"/>')
            + f"<w:p>{run('Pay')}{''.join(marks)}</w:p>{table}"
        )
        parts = {"header1": paragraph("Acme"), "header2": paragraph("Unused"), "footer1": paragraph("IBAN")}

        text = read(
            docx(f"{body}<w:sectPr>{margins}{unused}</w:sectPr>", styles=styles, footnotes=notes, **parts)
        ).text

        page = "## Invoice\n\nPay[^1][^2]\n\n| a\\|b | x<br>y |  |\n| Total |  | 12 |\n\n[^1]: EUR\n[^2]: Net"
        self.assertEqual(
            text, f"[header]\nAcme\n[end of header]\n\n{page}\n\n[footer]\nIBAN\n[end of footer]"
        )

    def test_lists_have_the_numbers_that_word_shows(self):
        levels = level(0, "decimal", "%1.") + level(1, "lowerLetter", "%1(%2)") + level(2, "upperRoman", "%3")
        restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
        numbering = (
            f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
            f'<w:abstractNum w:abstractNumId="1">{level(0, "bullet", "o")}</w:abstractNum>'
            '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
            f'<w:num w:numId="2"><w:abstractNumId w:val="0"/>{restart}</w:num>'
            '<w:num w:numId="3"><w:abstractNumId w:val="1"/></w:num>'
        )
        styles = '<w:style w:styleId="B"><w:pPr><w:numPr><w:numId w:val="3"/></w:numPr></w:pPr></w:style>'
        places = [(1, 0), (1, 1), (1, 1), *[(1, 2)] * 4, (1, 0), (1, 1), (2, 0), (2, 0), (0, 0)]
        body = "".join(item("x", *place) for place in places) + paragraph("x", '<w:pStyle w:val="B"/>')

        lines = read(docx(body, numbering=numbering, styles=styles)).text.split("\n\n")

        labels = [
            "1.",
            "  1(a)",
            "  1(b)",
            "    I",
            "    II",
            "    III",
            "    IV",
            "2.",
            "  2(a)",
            "7.",
            "8.",
            "",
            "-",
        ]
        self.assertEqual([line.removesuffix("x").rstrip() for line in lines], labels)

    def test_only_what_is_on_the_page_is_read_and_each_thing_once(self):
        box = f"<w:txbxContent>{paragraph('Box')}</w:txbxContent>"
        choices = f"<w:Choice><w:drawing>{box}</w:drawing></w:Choice><w:Fallback><w:pict>{box}</w:pict></w:Fallback>"
        parts = (
            '<w:pPr><w:tabs><w:tab w:pos="9"/></w:tabs></w:pPr>',
            f"<w:del>{run('<w:delText>old</w:delText>')}</w:del><w:ins>{run('new')}</w:ins>",
            run("<w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t>"),
            run("<w:instrText>PAGE</w:instrText><w:tab/>"),
            f"<w:sdt><w:sdtContent><w:hyperlink>{run('link')}</w:hyperlink></w:sdtContent></w:sdt>",
            run("<w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>"),
            run(f"<w:AlternateContent>{choices}</w:AlternateContent>"),
        )

        self.assertEqual(read(docx(f"<w:p>{''.join(parts)}</w:p>")).text, "new\tlink☒\nBox")

    def test_formatting_that_changes_the_meaning_is_marked(self):
        def styled(text, setting):
            return run(f"<w:rPr>{setting}</w:rPr><w:t>{text}</w:t>")

        struck, raised = "<w:strike/>", '<w:vertAlign w:val="superscript"/>'
        parts = [
            run("10"),
            styled("6", raised),
            run(" "),
            styled("9", struck),
            styled("00", struck),
            run(" 5 "),
        ]
        parts += (
            styled("\uf06d", '<w:rFonts w:ascii="Symbol"/>'),
            run('<w:sym w:font="Wingdings" w:char="F0FC"/>'),
        )
        parts += [f"<w:sSup><w:e><w:d><w:e>{run('a+b')}</w:e></w:d></w:e><w:sup>{run('2')}</w:sup></w:sSup>"]
        styles = '<w:style w:styleId="H"><w:rPr><w:vanish/></w:rPr></w:style>'
        body = f"<w:p>{''.join(parts)}</w:p>" + paragraph("Hidden", '<w:pStyle w:val="H"/>')

        self.assertEqual(read(docx(body, styles=styles)).text, "10^(6) ~~900~~ 5 μ✓(a+b)^(2)")

    def test_a_picture_is_marked_and_reported_and_cannot_be_all_there_is(self):
        content = read(docx(paragraph("Hi") + PICTURE))

        self.assertEqual(content.text, "Hi\n\n[picture, not shown: A logo]")
        self.assertEqual([each.code for each in content.warnings], ["PICTURES_NOT_SENT"])
        captioned = PICTURE.replace(
            "<w:blip/>", f"<w:blip/><w:txbxContent>{paragraph('Figure')}</w:txbxContent>"
        )
        self.assertEqual(read(docx(captioned)).text, "[picture, not shown: A logo]\nFigure")
        self.assertRaisesRegex(Failure, "only pictures.*PDF", read, docx(PICTURE))


class Refusals(unittest.TestCase):
    def test_other_formats_are_told_what_to_be_saved_as(self):
        old, open_document = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "application/vnd.oasis.opendocument."
        for name, data, hint in (
            ("a.xls", old, "Save it as .xlsx"),
            ("a.DOC", old, "Save it as .docx"),
            ("a.xlsx", old, "password"),
            ("a.ods", zipped({"mimetype": open_document + "spreadsheet"}), "Save it as .xlsx"),
            ("a", zipped({"mimetype": open_document + "text"}), "Save it as .docx"),
            ("a", zipped({"ppt/presentation.xml": ""}), "Save it as a PDF"),
            ("a.docx", b"", "has no bytes"),
            ("a.xlsx", xlsx({"S": [[f'<c t="s"><v>{10**20}</v></c>']]}), "damaged"),
            ("a.zip", zipped({"a.txt": "Hi"}), "Unpack it"),
            ("a.docx", docx(paragraph("Hi"))[:-40], "damaged"),
        ):
            self.assertRaisesRegex(Failure, hint, read, data, name)

    def test_a_web_page_under_a_documents_name_is_reported(self):
        self.assertEqual([each.code for each in read(b"<html>Sign in", "a.pdf").warnings], ["MISNAMED_FILE"])

    def test_a_file_past_a_limit_is_refused(self):
        with mock.patch.object(office, "MAX_UNPACKED_TEXT", 1 << 20):
            self.assertRaisesRegex(Failure, "unpacked, is over the limit", read, docx(" " * 2**20))
        with mock.patch.object(office, "_MOST_ELEMENTS", 10_000):
            self.assertRaisesRegex(
                Failure, "table, paragraph or row", read, docx(f"<w:p>{'<w:r/>' * 30_000}</w:p>")
            )
            self.assertEqual(read(docx("<w:p/>" * 30_000)).text, "")
        self.assertRaisesRegex(Failure, "500 times its size", read, docx(" " * (17 << 20)))
        echoes = xlsx({"S": [['<c t="s"><v>0</v></c>'] * 20]}, strings=[f"<t>{'x' * 2**20}</t>"])
        self.assertRaisesRegex(Failure, "row 1, is over the limit", read, echoes)
        self.assertRaisesRegex(Failure, "nested deeper", read, docx("<w:p>" * 999 + "</w:p>" * 999))
        for comments in (30, 10_000):
            entities = "<!--a-->" * comments + '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'
            self.assertRaisesRegex(Failure, "not the plain XML", read, zipped({"_rels/.rels": entities}))

    def test_damage_anywhere_gives_a_text_or_a_failure(self):
        samples = [
            docx(item("x", 1) + f"<w:tbl>{row('a')}</w:tbl>"),
            xlsx({"S": [["a", 1], [(2, "0000"), (3, 14)]]}),
        ]
        generator, refused = random.Random(2), 0
        for data in samples * 200:
            members = {
                name: zipfile.ZipFile(io.BytesIO(data)).read(name)
                for name in zipfile.ZipFile(io.BytesIO(data)).namelist()
            }
            target = generator.choice([None, *members])
            damaged = bytearray(members[target] if target else data)
            damaged[generator.randrange(len(damaged))] = generator.choice(b"019-ax\xff")
            try:
                self.assertIsInstance(
                    read(zipped(members | {target: bytes(damaged)}) if target else bytes(damaged)).text, str
                )
            except Failure:
                refused += 1
        self.assertGreater(refused, 100)
