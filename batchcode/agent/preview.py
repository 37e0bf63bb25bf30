"""Works out what a run would send, with nothing sent or written."""

from batchcode import codec
from batchcode.agent.prompt import system_prompt
from batchcode.agent.session_recorder import stored_compaction
from batchcode.agent.start_history import start_for
from batchcode.agent.token_window import TokenWindow
from batchcode.context.compile import Transcript, unknown_outcome
from batchcode.context.exchange import Request
from batchcode.context.history import USER, Block, History, Numbering
from batchcode.context.tokens import estimate
from batchcode.failure import Failure, warning
from batchcode.home import Home
from batchcode.providers.model import adapter_for
from batchcode.settings.merge import Effective
from batchcode.store.folder import Stored
from batchcode.tasks.preview import RequestPreview
from batchcode.tasks.task import Action
from batchcode.tools.toolbox import chosen_tools


def next_request(effective: Effective, home: Home, stored: Stored, content: str | None) -> RequestPreview:
    """Returns a session's next request, with `content` as its new input."""
    transcript, numbering = Transcript(stored.history), Numbering(stored.history)
    new = [Block(USER, content)] if content else []
    for block in [*map(unknown_outcome, transcript.unanswered.values()), *new]:
        transcript.add(numbering.turn([block], codec.timestamp()))
    notes, messages = [*effective.warnings, *transcript.warnings], transcript.messages

    def no_summary(*_: object) -> str:
        text = "A run would first ask for a summary; an extract stands in for it here."
        notes.append(warning("SUMMARY_DUE", text))
        return ""

    specs = tuple(tool.spec for tool in chosen_tools(effective))
    window = TokenWindow(effective.settings, stored_compaction(home, stored.info, messages), messages)
    request = window.fit(Request(system_prompt(effective), specs, messages), no_summary)
    adapter = adapter_for(effective)
    body = adapter.body(request)
    return RequestPreview(body, [*notes, *filter(None, [adapter.omitted])], window.explain(request))


def fixed_tokens(effective: Effective, answer_schema: str | None, instructions: str = "") -> int:
    """Estimates the tokens of the system prompt, the tools and the schema, which most providers charge for."""
    specs = [tool.spec for tool in chosen_tools(effective, answer_schema)]
    schema = answer_schema if answer_schema and effective.settings.answer_via == "text" else ""
    return estimate(system_prompt(effective, instructions) + codec.compact(specs) * bool(specs) + schema)


def require_fit(effective: Effective, tokens: int, chars: int) -> None:
    """Raises Failure if a prompt cannot fit a request. `tokens` includes the system prompt and the tools."""
    settings, hint = effective.settings, "Shorten or split its input, or use a model with a larger context."
    if tokens > (room := TokenWindow(settings, None, ()).budget) > 0:
        cause = f"The task cannot fit: it has about {tokens} tokens, and a request has room for {room}."
        raise Failure("CONTEXT_OVERFLOW", cause, hint)
    if chars + len(system_prompt(effective)) > settings.max_context_chars > 0:
        cause = f"The task cannot fit the quota of {settings.max_context_chars} characters."
        raise Failure("CONTEXT_LIMIT", cause, "Raise --max-context-chars.")


def history_tokens(action: Action, history: History) -> int:
    """Estimates the tokens of the history as the action leaves it. Raises what would stop the action."""
    sizes = ((each.text or "", each.chars) for each in start_for(action, history).transcript.messages)
    return sum(estimate(text) + (chars - len(text)) // 4 for text, chars in sizes)
