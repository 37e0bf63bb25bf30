"""Works out the rows of the screen from the chat's state."""

from collections import Counter
from typing import NamedTuple

from batchcode.chat.content import content_of
from batchcode.chat.model import Chat
from batchcode.chat.picker import Picker
from batchcode.chat.tab import Tab
from batchcode.chat.transcript import detail_rows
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
    if hint := _LIST_HINT if chat.picker else chat.hint:
        return (Span(clipped(drawable(hint), width), "accent"),)
    tab, (_, model, window) = chat.tab, chat.tab.described
    estimate = 0 if tab.context_tokens else tab.transcript.estimated_tokens
    used = "~" * bool(estimate) + _count(tab.context_tokens or estimate)
    cost = "?" if tab.usage.total and tab.usage.cost is None else f"{tab.usage.cost or 0:.4f}"
    figures = f"  ctx {used}{f'/{_count(window)}' * bool(window)}  cost {cost}"
    model = clipped(drawable(model), max(4, width - cells(figures)))
    return Span(model, "bold"), Span(clipped(figures, width - cells(model)), "dim")


def _state(tab: Tab, width: int, room: int) -> list[str]:
    """Returns what the rule says of a tab, the most important first."""
    if tab.question:
        is_cut = len(list(detail_rows(tab.question.detail, width))) >= room
        return ["y yes, a always, n and why", "PgUp shows the rest" * is_cut]
    if tab.top is not None:
        return ["scrolled back", "PgDn"]
    doing = tab.doing or tab.status
    return [doing, "Enter steers, Esc stops", tab.described.name] if tab.is_busy else [tab.described.name]


def _list_state(picker: Picker) -> list[str]:
    counts = Counter(item.status for item in picker.shown) if picker.kind == "sessions" else {}
    return [f"{count} {status}" for status, count in counts.items()]


def _rule(chat: Chat, width: int, room: int) -> Line:
    done, failed, total = chat.batches
    agents = f" agents {done}/{total}{f', {failed} failed' * bool(failed)} ─" * bool(
        total and not chat.picker
    )
    first, *rest = [
        *filter(None, _list_state(chat.picker) if chat.picker else _state(chat.tab, width, room)),
        "",
    ]
    left = f"─ {drawable(first)} " if first else ""
    agents *= cells(left) + len(agents) <= width
    for part in map(drawable, filter(None, rest)):
        left += f"· {part} " * (cells(left) + cells(part) + 3 + len(agents) <= width)
    left, is_asking = clipped(left, width), chat.tab.question and not chat.picker
    filler = "─" * (width - cells(left) - len(agents))
    return Span(left, "warning" if is_asking else "dim"), Span(filler, "dim"), Span(agents, "accent")


def _list_rows(picker: Picker, width: int, room: int) -> list[Line]:
    position, rows = picker.position, list[Line]()
    first = max(0, min(position - room // 2, len(picker.shown) - room))
    items = picker.shown[first : first + room]
    names = min(max((cells(drawable(item.name)) for item in items), default=0), max(4, width - 16), 40)
    for at, item in enumerate(items, first):
        name = f"{'>' if at == position else ' '} {padded(drawable(item.name), names)} "
        status = padded(item.status, min(12, width - cells(name)))
        about = clipped(drawable(item.about), width - cells(name) - len(status))
        spans = (
            Span(name, "marked" if at == position else "plain"),
            Span(status, _STATUS_STYLES.get(item.status, "dim")),
        )
        rows.append((*spans, Span(about, "dim")))
    return rows or [(Span(clipped("Nothing is listed.", width), "dim"),)]


def _transcript_rows(chat: Chat, width: int, room: int) -> list[Line]:
    lines = content_of(chat.tab, width, chat.is_unfolded)
    last = max(0, len(lines) - room)
    return lines[last if chat.tab.top is None else min(chat.tab.top, last) :][:room]


def frame_of(chat: Chat) -> Frame:
    width, height = chat.size
    if width < _LEAST_WIDTH or height < _LEAST_HEIGHT:
        return Frame([(Span(clipped("Too small", width)),), *[()] * (height - 1)], (0, 0))
    typed = chat.editor.view(width - 2, max(1, (height - 2) // 3))
    room, sign = height - 2 - len(typed.rows), "/ " if chat.picker else "? " if chat.tab.question else "> "
    above = _list_rows(chat.picker, width, room) if chat.picker else _transcript_rows(chat, width, room)
    editor = ((Span("  " if at else sign, "user"), Span(row)) for at, row in enumerate(typed.rows))
    rows = [*above, *[()] * (room - len(above)), _rule(chat, width, room), *editor, _status_line(chat, width)]
    return Frame(rows, (room + 1 + typed.row, 2 + typed.column))
