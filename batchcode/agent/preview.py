"""Works out what a run would send, with nothing sent or written."""

from batchcode import codec
from batchcode.agent.attachments import Conversions
from batchcode.agent.media_limits import check_media, with_pieces_advised
from batchcode.agent.prompt import system_prompt
from batchcode.agent.session_recorder import stored_compaction
from batchcode.agent.start_history import start_for
from batchcode.agent.token_window import TokenWindow
from batchcode.context.attachments import ReadAttachment
from batchcode.context.compile import UNTIMED, Message, Transcript, message_with_attachments, unknown_outcome
from batchcode.context.exchange import Request
from batchcode.context.history import USER, Block, History, Numbering
from batchcode.context.tokens import estimate
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob, Blobs
from batchcode.failure import Failure, warning
from batchcode.home import Home
from batchcode.providers.model import adapter_for
from batchcode.settings.merge import Effective
from batchcode.store.folder import Stored
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.preview import RequestPreview
from batchcode.tasks.task import Action, Prompt
from batchcode.tools.toolbox import chosen_tools


def next_request(effective: Effective, home: Home, stored: Stored, content: str | None) -> RequestPreview:
    """Returns a session's next request, with `content` as its new input."""
    notes = list(effective.warnings)
    read = Conversions(Blobs(home)).reader(effective, Deadline(float("inf")), notes.append)
    transcript, numbering = Transcript(stored.history, read), Numbering(stored.history)
    new = [Block(USER, content)] if content else []
    for block in [*map(unknown_outcome, transcript.unanswered.values()), *new]:
        transcript.add(numbering.turn([block], codec.timestamp()))
    notes, messages = [*notes, *transcript.warnings], transcript.messages

    def no_summary(*_: object) -> str:
        text = "A run would first ask for a summary; an extract stands in for it here."
        notes.append(warning("SUMMARY_DUE", text))
        return ""

    specs = tuple(tool.spec for tool in chosen_tools(effective))
    window = TokenWindow(effective.settings, stored_compaction(home, stored.info, messages), messages)
    request = window.fit(Request(system_prompt(effective), specs, messages), no_summary)
    check_media(effective, request.messages)
    adapter = adapter_for(effective)
    body = adapter.body(request)
    return RequestPreview(body, [*notes, *filter(None, [adapter.omitted])], window.explain(request))


def fixed_tokens(effective: Effective, answer_schema: str | None, instructions: str = "") -> int:
    """Estimates the tokens of the system prompt, the tools and the schema, which most providers charge for."""
    specs = [tool.spec for tool in chosen_tools(effective, answer_schema)]
    schema = answer_schema if answer_schema and effective.settings.answer_via == "text" else ""
    return estimate(system_prompt(effective, instructions) + codec.compact(specs) * bool(specs) + schema)


def checked_tokens(effective: Effective, prompt: Prompt, fixed: int, read: ReadAttachment) -> int:
    """Estimates a request with this prompt and `fixed` other tokens. Raises Failure if it could not be sent."""
    if failure := prompt.failure:
        raise failure
    message = Message("user", (block := prompt.block()).value)
    if block.extra:
        message = message_with_attachments(
            Numbering(History()).turn([block], "", native={UNTIMED: True}), read
        )
        check_media(effective, [message])
    settings, hint = effective.settings, "Shorten or split its input, or use a model with a larger context."
    if (tokens := fixed + _tokens_of(message)) > (room := TokenWindow(settings, None, ()).budget) > 0:
        cause = f"The task cannot fit: it has about {tokens} tokens, and a request has room for {room}."
        raise with_pieces_advised(Failure("CONTEXT_OVERFLOW", cause, hint), message)
    if message.chars + len(system_prompt(effective)) > settings.max_context_chars > 0:
        cause = f"The task cannot fit the quota of {settings.max_context_chars} characters."
        raise with_pieces_advised(Failure("CONTEXT_LIMIT", cause, "Raise --max-context-chars."), message)
    return tokens


def readable(prompt: Prompt, blobs: Blobs) -> Prompt:
    """Returns the prompt as a person is shown it: with its stored texts, and a few words for any other blob."""

    def shown(each: Attachment, blob: Blob) -> str:
        if blob.is_text:
            return blobs.read(blob, each.path).decode()
        pixels = f"{blob.width}x{blob.height}, " * bool(blob.width)
        return "[its picture]" if blob.page else f"[{blob.type}, {pixels}{blob.size} bytes]"

    own = (each.with_text(shown(each, each.blob)) if each.blob else each for each in prompt.attachments)
    return prompt._replace(attachments=tuple(own))


def _tokens_of(message: Message) -> int:
    text = message.text or ""
    return estimate(text) + (message.chars - len(text)) // 4 + sum(each.tokens for _, each in message.media)


def history_tokens(action: Action, history: History, read: ReadAttachment) -> int:
    """Estimates the tokens of the history as the action leaves it. Raises what would stop the action."""
    return sum(map(_tokens_of, start_for(action, history, read).transcript.messages))
