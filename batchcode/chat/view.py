"""Works out the rows of the screen from the chat's state."""

from collections import Counter
from typing import NamedTuple

from batchcode.chat.messages import BatchesCounted
from batchcode.chat.model import Chat
from batchcode.chat.picker import Picker
from batchcode.chat.tab import Tab
from batchcode.chat.wrap import Line, Span, cells, clipped, drawable, padded

_LEAST_WIDTH, _LEAST_HEIGHT = 12, 4
_LIST_HINT = "Type to narrow, Enter picks, Esc returns"
_STATUS_STYLES = {"running": "accent", "completed": "added", "failed": "error", "interrupted": "warning"}


class Frame(NamedTuple):
    """Holds a row for each line of the screen, none of them too wide, and the cursor's place."""

    rows: list[Line]
    cursor: tuple[int, int]  # row and column


def _count(tokens: int) -> str:
    scaled, unit = (tokens / 1e6, "M") if tokens >= 999_500 else (tokens / 1e3, "k")
    return str(tokens) if tokens < 1000 else f"{scaled:.{scaled < 9.95:d}f}{unit}"


def _status_line(chat: Chat, width: int) -> Line:
    if hint := _LIST_HINT if chat.picker else chat.hint or (chat.tab.question and _question_hint(chat.tab)):
        return (Span(clipped(drawable(hint), width), "accent"),)
    tab, (_, model, window) = chat.tab, chat.tab.described
    estimate = 0 if tab.context_tokens else tab.transcript.estimated_tokens
    used = f"~{_count(estimate)}" if estimate else _count(tab.context_tokens)
    cost = "?" if tab.usage.total and tab.usage.cost is None else f"{tab.usage.cost or 0:.4f}"
    figures = f"  ctx {used}/{_count(window)}  cost {cost}" if window else f"  ctx {used}  cost {cost}"
    model = clipped(drawable(model), max(4, width - cells(figures)))
    return Span(model, "bold"), Span(clipped(figures, width - cells(model)), "dim")


def _question_hint(tab: Tab) -> str:
    return (
        "y yes · a always · n no, and say why"
        if tab.is_answering
        else "To answer, first send or clear your text"
    )


def _tab_state(tab: Tab, below: int) -> list[str]:
    """Returns what the rule says of a tab, the most important first."""
    hidden = [f"{below} more lines, PgDn"] if below else []
    if tab.question:
        return [*hidden, f"allow {tab.question.tool}?"]
    activity = [tab.doing or tab.status, "Enter steers, Esc stops"] if tab.is_busy else []
    return [*hidden, *activity, tab.described.name]


def _list_state(picker: Picker) -> list[str]:
    counts = Counter(item.status for item in picker.shown) if picker.kind == "sessions" else {}
    return [f"{count} {status}" for status, count in counts.items()]


def _batch_figures(batches: BatchesCounted) -> str:
    failed = f", {batches.failed} incomplete" if batches.failed else ""
    return f" tasks {batches.done}/{batches.total}{failed} ─" if batches.total else ""


def _rule(parts: list[str], style: str, right: str, width: int) -> Line:
    """Shows the first part, then the text on the right, and then as many more parts as fit."""
    first, *rest = [drawable(part) for part in parts if part] or [""]
    left = clipped(f"─ {first} " if first else "", width)
    right = right if cells(left) + len(right) <= width else ""
    for part in rest:
        if cells(longer := f"{left}· {part} ") + len(right) <= width:
            left = longer
    return Span(left, style), Span("─" * (width - cells(left) - len(right)), "dim"), Span(right, "accent")


def _list_rows(picker: Picker, width: int, room: int) -> list[Line]:
    position, rows = picker.position, list[Line]()
    first = max(0, min(position - room // 2, len(picker.shown) - room))
    items = picker.shown[first : first + room]
    names = min(max((cells(drawable(item.name)) for item in items), default=0), max(4, width - 16), 40)
    for at, item in enumerate(items, first):
        name = f"{'>' if at == position else ' '} {padded(drawable(item.name), names)} "
        status = padded(drawable(item.status), min(12, width - cells(name)))
        about = clipped(drawable(item.about), width - cells(name) - cells(status))
        styles = "marked" if at == position else "plain", _STATUS_STYLES.get(item.status, "dim"), "dim"
        rows.append(tuple(map(Span, (name, status, about), styles)))
    return rows or [(Span(clipped("Nothing is listed.", width), "dim"),)]


def frame_of(chat: Chat) -> Frame:
    (width, height), tab = chat.size, chat.tab
    if width < _LEAST_WIDTH or height < _LEAST_HEIGHT:
        return Frame([(Span(clipped("Too small", width)),), *[()] * (height - 1)], (0, 0))
    typed = chat.typed
    room = chat.room_above(typed)
    if chat.picker:
        above, sign = _list_rows(chat.picker, width, room), "/ "
        rule = _rule(_list_state(chat.picker), "dim", "", width)
    else:
        lines, top, below = chat.content(room)
        above, sign = lines[top : top + room], "? " if tab.is_answering else "> "
        style, right = ("warning", "") if tab.question else ("dim", _batch_figures(chat.batches))
        rule = _rule(_tab_state(tab, below), style, right, width)
    editor = ((Span("  " if at else sign, "user"), Span(row)) for at, row in enumerate(typed.rows))
    rows = [*above, *[()] * (room - len(above)), rule, *editor, _status_line(chat, width)]
    return Frame(rows, (room + 1 + typed.row, min(2 + typed.column, width - 1)))
