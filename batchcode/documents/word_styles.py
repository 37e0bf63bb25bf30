"""Works out what a Word file's styles and numbering make of its text: headings, list numbers and a run's look."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from batchcode.documents.office import Package, attribute

_LEVELS, _LONGEST_LABEL = 9, 100
_ROMAN = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")
_WORTH = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_LARGEST_SPELLED = 4000


class _Level(NamedTuple):
    start: int
    form: str
    text: str  # such as %1.%2
    style: str | None  # whose paragraphs are at this level


class Look(NamedTuple):
    """Holds as much of a run's formatting as can change what it says."""

    is_hidden: bool
    is_struck: bool
    shift: str  # ^ if it is raised, _ if lowered
    font: str | None


def is_on(switch: Element | None) -> bool:
    return switch is not None and attribute(switch) not in ("0", "false", "off")


def _numeral(number: int, form: str) -> str:
    text = f"{number:02}" if form == "decimalZero" else "" if form in ("none", "bullet") else str(number)
    if form.endswith("Letter") and 0 < number < _LARGEST_SPELLED:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman") and 0 < number < _LARGEST_SPELLED:
        text = ""
        for letters, worth in zip(_ROMAN, _WORTH, strict=True):
            times, number = divmod(number, worth)
            text += letters * times
    return text.upper() if form.startswith("upper") else text


def _level_of(level: Element) -> _Level:
    start, form, text, style = (
        attribute(level.find(f".//{tag}")) for tag in ("start", "numFmt", "lvlText", "pStyle")
    )
    return _Level(int(start or 0), form or "decimal", (text or "")[:_LONGEST_LABEL], style)


class Numbering:
    """Counts the items of a document's lists as they come."""

    def __init__(self, package: Package) -> None:
        parts = [each for root in package.related("numbering", 0) for each in root]
        kinds = [each for each in parts if each.tag == "abstractNum"]
        by_style = {
            attribute(each.find("styleLink")): each for each in kinds if each.find("styleLink") is not None
        }
        self._kinds = {
            attribute(each, "abstractNumId"): by_style.get(attribute(each.find("numStyleLink")), each)
            for each in kinds
        }
        self._lists = {attribute(each, "numId"): each for each in parts if each.tag == "num"}
        self._levels: dict[str, dict[int, _Level]] = {}  # of each list that has begun
        self._counts: dict[Element, dict[int, int]] = {}  # lists of one kind count on from each other

    def _begin(self, definition: Element, kind: Element) -> dict[int, _Level]:
        levels = {int(attribute(each, "ilvl") or 0): _level_of(each) for each in kind.findall("lvl")}
        for override in definition.findall("lvlOverride"):
            depth = int(attribute(override, "ilvl") or 0)
            if (level := override.find("lvl")) is not None:
                levels[depth] = _level_of(level)
            if (start := attribute(override.find("startOverride"))) and depth in levels:
                levels[depth] = levels[depth]._replace(start=int(start))
                self._counts.get(kind, {}).pop(depth, None)
        return levels

    def next_label(self, list_id: str, depth: int | None, style: str | None) -> str:
        """Returns the next item's indent and its bullet or number, or nothing if there is no such list."""
        definition = self._lists.get(list_id)
        kind = None if definition is None else self._kinds.get(attribute(definition.find("abstractNumId")))
        if definition is None or kind is None:
            return ""
        if list_id not in self._levels:
            self._levels[list_id] = self._begin(definition, kind)
        levels, counts = self._levels[list_id], self._counts.setdefault(kind, {})
        if depth is None:
            depth = next((at for at, each in levels.items() if style and each.style == style), 0)
        if not (0 <= depth < _LEVELS and (level := levels.get(depth))):
            return ""
        counts[depth] = counts.get(depth, level.start - 1) + 1
        for at, other in levels.items():
            if at > depth:
                counts.pop(at, None)
            else:  # a level that was skipped shows its first number, and has then used it
                counts.setdefault(at, other.start)

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            return _numeral(counts[at], levels[at].form) if at in counts and at in levels else ""

        label = "-" if level.form == "bullet" else re.sub("%([1-9])", number, level.text).strip()
        return label and f"{'  ' * depth}{label} "


class Styles:
    """Holds a document's styles and its numbering."""

    def __init__(self, package: Package) -> None:
        styles = (each for root in package.related("styles", 0) for each in root.findall("style"))
        self._styles = {attribute(each, "styleId"): each for each in styles}
        self._numbering = Numbering(package)

    def _chain(self, style: str | None) -> Iterator[Element]:
        for _ in range(20):  # styles may be based on each other in a ring
            if style is None or (found := self._styles.get(style)) is None:
                return
            yield found
            style = attribute(found.find("basedOn"))

    def look_of(self, run: Element, paragraph_style: str | None) -> Look:
        styles = (*self._chain(attribute(run.find("rPr/rStyle"))), *self._chain(paragraph_style))
        settings = {
            each.tag: each for holder in reversed((run, *styles)) for each in holder.iterfind("rPr/*")
        }
        shift = {"superscript": "^", "subscript": "_"}.get(attribute(settings.get("vertAlign")) or "", "")
        is_struck = is_on(settings.get("strike")) or is_on(settings.get("dstrike"))
        return Look(
            is_on(settings.get("vanish")), is_struck, shift, attribute(settings.get("rFonts"), "ascii")
        )

    def opening(self, paragraph: Element) -> str:
        """Returns what stands ahead of a paragraph's text, and counts it if it is a list's item."""
        holders = (paragraph, *self._chain(style := attribute(paragraph.find("pPr/pStyle"))))

        def setting(path: str) -> str | None:
            return next(filter(None, (attribute(each.find(path)) for each in holders)), None)

        list_id, depth = setting("pPr/numPr/numId"), setting("pPr/numPr/ilvl")
        label = self._numbering.next_label(list_id, int(depth) if depth else None, style) if list_id else ""
        named = re.fullmatch("heading ([1-9])|title", (setting("name") or "").lower())
        rank = int(named[1] or 1) if named else int(setting("pPr/outlineLvl") or _LEVELS) + 1
        return f"{'#' * min(rank, 6)} {label.lstrip()}" if 0 < rank <= _LEVELS else label
