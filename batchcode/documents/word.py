"""Reads a .docx file as the text that a person sees on its pages, with Markdown's marks for its structure."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from batchcode import codec
from batchcode.documents.office import Package, attribute
from batchcode.documents.word_styles import Styles, is_on
from batchcode.failure import Diagnostic, Failure, warning

_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = frozenset(("del", "moveFrom", "pPr", "rPr", "sdtPr", "tcPr", "rt", "Fallback"))
_DRAWN = ("drawing", "pict", "object")
_PICTURES = frozenset(("blip", "imagedata", "chart", "relIds"))  # the last is a SmartArt diagram's
_NOTES = {"footnoteReference": "footnotes", "endnoteReference": "endnotes"}
# These fonts draw other signs for their letters. Of each, these are the ones that prices, forms and formulas use.
_FONTS = {
    "Symbol": str.maketrans(
        "abcdefghiklmnopqrstuwxyzDFGLPQSWXY\xa3\xa5\xae\xb3\xb4\xb7\xb8\xb9\xbb",
        "αβχδεφγηικλμνοπθρστυωξψζΔΦΓΛΠΘΣΩΞΨ≤∞→≥×•÷≠≈",
    ),
    "Wingdings": str.maketrans("\xfc\xfb\xfe\xfdx\xa8o\xe0", "✓✗☒☒☒☐☐→"),
}
_PRIVATE = {0xF000 + code: code for code in range(0x20, 0x100)}  # where Word keeps those fonts' letters
_MATH = {  # what stands before, between and after an element's parts
    "f": ("(", ")/(", ")"),
    "d": ("(", ", ", ")"),
    "sSup": ("", "^(", ")"),
    "sSub": ("", "_(", ")"),
    "rad": ("", "√(", ")"),
}
_WIDEST_SPAN = 63  # Word has no more columns


def _seen(parent: Iterable[Element], tags: tuple[str, ...]) -> Iterator[Element]:
    """Yields the elements with these tags, also from inside content controls and tracked insertions."""
    for each in parent:
        if each.tag in tags:
            yield each
        elif each.tag not in _UNSEEN:
            yield from _seen(each, tags)


def _in_font(text: str, font: str | None) -> str:
    return text.translate(_PRIVATE).translate(_FONTS[font]) if font in _FONTS else text


class WordFile:
    """Reads one document. Tracked changes count as accepted; comments and hidden text are left out."""

    def __init__(self, package: Package) -> None:
        self._package, self._pictures, self._has_text = package, 0, False
        self._style: str | None = None  # of the paragraph at hand
        self._notes: dict[tuple[str, str | None], int] = {}  # each note's number, by its kind and ID
        self._margins: dict[str, dict[str, None]] = {"header": {}, "footer": {}}  # the IDs of their parts
        with package.reading():
            self._styles = Styles(package)
            self._has_even_pages = any(
                each.tag == "evenAndOddHeaders" and is_on(each) for each in package.related("settings", 1)
            )

    def lines(self) -> Iterator[str]:
        """Yields the body and then the notes. Once they are read, `margin` has the headers and footers."""
        package = self._package
        with package.reading():
            for element in package.elements(package.main, 2):
                for section in element.iter("sectPr"):
                    self._note_margins(section)
                yield from (f"{block}\n\n" for block in self._blocks([element]))
            notes = {
                number: " ".join(self._blocks(note))
                for kind in _NOTES.values()
                for note in package.related(kind, 1)
                if (number := self._notes.get((kind, attribute(note, "id"))))
            }
            yield from (f"[^{number}]: {notes[number].strip()}\n" for number in sorted(notes))

    def _note_margins(self, section: Element) -> None:
        is_shown = {"first": is_on(section.find("titlePg")), "even": self._has_even_pages}
        for kind, parts in self._margins.items():
            for each in section.findall(f"{kind}Reference"):
                if is_shown.get(attribute(each, "type") or "", True):
                    parts[attribute(each, "id") or ""] = None

    def margin(self, kind: str) -> str:
        """Returns each different header or footer once."""
        with self._package.reading():
            relations = self._package.relations(self._package.main)
            parts = (relations[key].part for key in self._margins[kind] if key in relations)
            texts = dict.fromkeys("\n".join(self._blocks(self._package.elements(part, 1))) for part in parts)
        return "".join(f"[{kind}]\n{text}\n[end of {kind}]\n\n" for text in texts if text)

    def warnings(self) -> list[Diagnostic]:
        """Call it last. Raises Failure if pictures are all that the document has."""
        if not self._pictures:
            return []
        origin, hint = self._package.origin, "Save it as a PDF, and pass --pdf=images."
        if not self._has_text:
            raise Failure(
                "UNSUPPORTED_FILE", f"{origin} holds only pictures, which are not read from it.", hint
            )
        text = f"{origin} has {self._pictures} picture(s) or chart(s), which the model does not see."
        return [warning("PICTURES_NOT_SENT", f"{text} If they matter: {hint[0].lower()}{hint[1:]}")]

    def _blocks(self, parent: Iterable[Element]) -> Iterator[str]:
        for each in _seen(parent, ("p", "tbl", "altChunk")):
            if each.tag == "altChunk":
                cause = f"{self._package.origin} has a part in another format, which only Word can read."
                raise Failure("UNSUPPORTED_FILE", cause, "Open it in Word and save it again, or as a PDF.")
            if block := self._table(each) if each.tag == "tbl" else self._paragraph(each):
                yield block

    def _paragraph(self, paragraph: Element) -> str:
        outer, self._style = self._style, attribute(paragraph.find("pPr/pStyle"))  # a text box has its own
        text, self._style = self._inline(paragraph).rstrip(), outer
        if not text and any(
            paragraph.find(f"pPr/rPr/{tag}") is not None for tag in ("del", "moveFrom", "vanish")
        ):
            return ""
        opening = self._styles.opening(paragraph)  # an empty item has its number too
        return text and opening + text

    def _table(self, table: Element) -> str:
        rows = []
        for row in _seen(table, ("tr",)):
            cells = [""] * min(int(attribute(row.find("trPr/gridBefore")) or 0), _WIDEST_SPAN)
            for cell in _seen(row, ("tc",)) if row.find("trPr/del") is None else ():
                text = "<br>".join(self._blocks(cell)).replace("\n", "<br>").replace("|", "\\|")
                cells += [
                    text,
                    *[""] * min(int(attribute(cell.find("tcPr/gridSpan")) or 1) - 1, _WIDEST_SPAN),
                ]
            rows += [f"| {' | '.join(cells)} |"] * any(cells)
        return "\n".join(rows)

    def _inline(self, parent: Iterable[Element]) -> str:
        texts: list[str] = []
        for text in filter(None, map(self._text_of, parent)):
            if texts and texts[-1].endswith("~~") and text.startswith("~~"):  # Word splits runs anywhere
                texts[-1], text = texts[-1][:-2], text[2:]
            texts.append(text)
        return "".join(texts)

    def _text_of(self, element: Element) -> str:
        if (tag := element.tag) == "t":
            self._has_text = self._has_text or bool((element.text or "").strip())
            return element.text or ""
        if tag in _UNSEEN:
            return ""
        if tag == "r":
            return self._run(element)
        if tag in _NOTES:
            return (
                f"[^{self._notes.setdefault((_NOTES[tag], attribute(element, 'id')), len(self._notes) + 1)}]"
            )
        if tag in _DRAWN:
            return self._drawing(element)
        if tag == "sym":
            return _in_font(
                chr(int((attribute(element, "char") or "FFFD")[:4], 16)), attribute(element, "font")
            )
        if tag == "checkBox":
            states = (found for name in ("checked", "default") if (found := element.find(name)) is not None)
            return "☒" if is_on(next(states, None)) else "☐"
        if tag == "ddList":
            chosen = int(attribute(element.find("result")) or 0)
            return "".join(
                attribute(each) or "" for each in element.findall("listEntry")[chosen : chosen + 1]
            )
        if tag in _MATH:
            before, between, after = _MATH[tag]
            return (
                before
                + between.join(self._inline(each) for each in element if not each.tag.endswith("Pr"))
                + after
            )
        return _SIGNS.get(tag) or self._inline(element)

    def _run(self, run: Element) -> str:
        """Marks what changes the meaning: 10^(6) is not 106, and a price that is struck out does not hold."""
        look = self._styles.look_of(run, self._style)
        if look.is_hidden or not (text := _in_font(self._inline(run), look.font)).strip():
            return "" if look.is_hidden else text
        if look.shift and not text.startswith("[^"):
            text = f"{look.shift}({text})"
        return f"~~{text}~~" if look.is_struck else text

    def _drawing(self, drawing: Element) -> str:
        boxes = list(_seen(drawing, ("txbxContent",)))
        text = "".join(f"\n{block}\n" for box in boxes for block in self._blocks(box))
        inside = sum(each.tag in _PICTURES for box in boxes for each in box.iter())  # those have their marks
        if sum(each.tag in _PICTURES for each in drawing.iter()) == inside:
            return text
        self._pictures += 1
        about = next((each.get("descr") for each in drawing.iter("docPr")), None)
        return (
            f"[picture, not shown: {codec.one_line(about, 200)}]" if about else "[picture, not shown]"
        ) + text
