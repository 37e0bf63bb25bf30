"""Words the request for a better prompt, and reads the reply."""

import re
from collections.abc import Iterable, Sequence

from batchcode import codec
from batchcode.evals.evolution.state import Trial

_INPUT_CHARS, _LONGEST_PROMPT = 3000, 20_000
_QUOTED_FROM = 30  # characters; a shorter input may be in a prompt by chance
_REQUEST = """A model works with the prompt below. Your job is to improve that prompt (attempt {number}).

<prompt>
{prompt}
</prompt>

{about}

This is how the model did on some examples:

{examples}

Work out what the prompt fails to tell the model. Add the rules and distinctions that would have prevented these \
mistakes and that also hold for other inputs. Keep what works, and do not quote the examples.

Reply with the whole new prompt, between <prompt> and </prompt>."""


def request_for(prompt: str, about: str, evidence: Iterable[tuple[str, Trial]], number: int) -> str:
    """`about` says how the prompt is used. Each trial comes with its example's input."""
    examples = (
        f"<example>\nInput: {codec.shorten(given, _INPUT_CHARS)}\nAnswer: {trial.answer}\n"
        f"Verdict: {'right' if trial.is_right else f'wrong. {trial.feedback}'}\n</example>"
        for given, trial in evidence
    )
    return _REQUEST.format(number=number, prompt=prompt, about=about, examples="\n".join(examples))


def prompt_in(reply: str) -> str:
    """Returns the last text between the tags, or else the reply without any fence around it."""
    tagged = [
        text.strip()
        for text in re.findall(r"<prompt>((?:(?!<prompt>).)*?)(?:</prompt>|\Z)", reply, re.DOTALL)
    ]
    text = next(
        (each for each in reversed(tagged) if each not in ("", "and")), reply.replace("</prompt>", "")
    )
    fenced = re.fullmatch(r"\s*```[^\n]*\n(.*?)```\s*", text, re.DOTALL)
    return "\n".join((fenced[1] if fenced else text).strip().splitlines()).replace("\0", "")


def _words(text: str) -> str:
    return " ".join(text.casefold().split())


def objection_to(prompt: str, parent: str, inputs: Sequence[str]) -> str | None:
    """Says why a rewrite is not worth scoring. One that quotes its examples would win on them, and teach nothing."""
    if len(prompt) > max(_LONGEST_PROMPT, 2 * len(parent)):
        return f"it has {len(prompt):,} characters"
    quotes = (start for each in inputs if len(start := _words(each)[:200]) >= _QUOTED_FROM)
    is_copy = any(quote in _words(prompt) and quote not in _words(parent) for quote in quotes)
    return "it quotes a training example" if is_copy else None
