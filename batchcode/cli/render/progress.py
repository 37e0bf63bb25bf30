"""Shows a running batch's progress in a few lines."""

import unicodedata
from bisect import bisect_left
from itertools import accumulate

from batchcode.cli import terminal
from batchcode.tasks.events import Progress


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def _tokens(count: int) -> str:
    return f"{count / 1e6:.2f}M" if count >= 1e6 else f"{count / 1e3:.1f}k" if count >= 1e3 else str(count)


def _fitted(text: str, columns: int) -> str:
    """Cuts the text short of the last column, where terminals differ over wrapping."""
    ends = list(accumulate(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text))
    return text if max(ends, default=0) < columns else text[: bisect_left(ends, columns - 1)] + "…"


def _ending(name: str, columns: int) -> str:
    """Cuts a name from its start, as the names in a batch tend to differ at their ends."""
    return _fitted(name[::-1], columns)[::-1]


def _wrapped(facts: list[str], columns: int) -> list[str]:
    lines = [facts[0]]
    for fact in facts[1:]:
        if len(lines[-1]) + 2 + len(fact) < columns:
            lines[-1] += f"  {fact}"
        else:
            lines.append(fact)
    return lines


def lines_of(progress: Progress, columns: int) -> list[str]:
    usage, left = progress.usage, progress.seconds_left
    tail = f" {progress.done}/{progress.total} done"
    width = max(0, min(columns - 1, 60) - len(tail))
    filled = width * progress.done // max(1, progress.total)
    waits = f"{progress.rate_waits} rate-limit waits ({progress.rate_limited} now)"
    facts = [f"{progress.running} running", f"{progress.failed} failed", f"{_tokens(usage.total)} tokens"]
    facts += [] if usage.cost is None else [f"cost {usage.cost:.4f}"]
    facts.append(f"{_duration(progress.elapsed)} so far" if left is None else f"{_duration(left)} left")
    if progress.paused_seconds is not None:
        facts[-1] = f"paused for {_duration(progress.paused_seconds)}: the provider is failing"
    facts += [waits] if progress.rate_waits else []
    oldest = (
        f"  {_ending(terminal.flat(name), columns // 3)} {_duration(seconds)} {terminal.flat(doing)}"
        for name, seconds, doing in progress.oldest
    )
    lines = ("█" * filled + "░" * (width - filled) + tail, *_wrapped(facts, columns), *oldest)
    return [_fitted(line, columns) for line in lines]
