"""Words the request for a better prompt, and reads the reply."""

from collections.abc import Iterable, Sequence

from batchcode import codec
from batchcode.bulk.answer_form import AnswerForm, object_schema
from batchcode.evals.evolution.state import Trial
from batchcode.tasks.result import Result

# Typed, because a model that is asked for the prompt alone still adds remarks, which would become part of it.
REWRITE_FORM = AnswerForm(object_schema({"prompt": {"type": "string"}}), '{"prompt":the whole new prompt}')
_INPUT_CHARS, _LONGEST_PROMPT = 3000, 20_000
_QUOTED_FROM = 30  # characters; a shorter input may be in a prompt by chance
# Plain sentences, with the prompt last: a small model merely copies a request that is laid out as a document.
_REQUEST = """I need a better prompt for a language model (attempt {number}). {about}

With my prompt, the model did this:

{examples}

My prompt is:

{prompt}

Write a better prompt. Keep what works, and add the rules and distinctions that would have prevented these mistakes \
and that also hold for other inputs. Do not quote the examples."""


def request_for(prompt: str, about: str, evidence: Iterable[tuple[str, Trial]], number: int) -> str:
    """`about` says how the prompt is used. Each trial comes with its example's input."""
    examples = (
        f"{at}. Input: {codec.shorten(given, _INPUT_CHARS)}\n"
        f"   It answered {trial.answer}. {'Right.' if trial.is_right else f'Wrong. {trial.feedback}'}"
        for at, (given, trial) in enumerate(evidence, 1)
    )
    return _REQUEST.format(number=number, prompt=prompt, about=about, examples="\n".join(examples))


def prompt_in(reply: Result) -> str:
    """Returns the rewrite as a file would hold it, which is empty if none came."""
    text = "" if reply.error else codec.well_formed(reply.answer["prompt"])
    return "\n".join(text.replace("\0", "").strip().splitlines())


def _words(text: str) -> str:
    return " ".join(text.casefold().split())


def objection_to(prompt: str, parent: str, inputs: Sequence[str]) -> str | None:
    """Says why a rewrite is not worth scoring. One that quotes its examples would win on them, and teach nothing."""
    if len(prompt) > max(_LONGEST_PROMPT, 2 * len(parent)):
        return f"it has {len(prompt):,} characters"
    quotes = (start for each in inputs if len(start := _words(each)[:200]) >= _QUOTED_FROM)
    is_copy = any(quote in _words(prompt) and quote not in _words(parent) for quote in quotes)
    return "it quotes a training example" if is_copy else None
