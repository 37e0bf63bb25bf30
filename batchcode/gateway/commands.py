"""Answers a chat's commands, none of which costs a request."""

from contextlib import suppress

from batchcode.api.watching import SessionWatcher
from batchcode.failure import Failure
from batchcode.gateway.chat_state import ChatState
from batchcode.gateway.inbox import HELP, NEW, START, STATUS, Received

AT_ONCE = (STATUS, HELP, START)  # also while a turn runs
_HELP = """Send me text, pictures or files. A message that comes while I work steers that work.
/stop stops it, /new starts a new session, and /status says what I am doing."""
_UNREADABLE = "I can read only text, pictures and files, and no audio or video. /help says more."


def _status(chat: ChatState, is_running: bool) -> str:
    later = sum(not each.command for each in chat.waiting[1:])
    doing = f"Working, with {later} later message(s)." if is_running else "Idle."
    with suppress(Failure):  # it may have no session yet
        view = SessionWatcher(chat.services.home, link.session if (link := chat.link()) else "").view()
        return f"{doing} The session {view.ref.name} has used {view.usage.total:,} tokens."
    return f"{doing} The next message starts a session."


def answer_command(chat: ChatState, received: Received, is_running: bool = False) -> None:
    """Answers any message but /stop that is not for the model."""
    if received.command == NEW:
        chat.close_session()
        chat.finish(received, "The next message starts a new session.")
    elif received.command == STATUS:
        chat.finish(received, _status(chat, is_running))
    else:
        chat.finish(received, _HELP if received.command else _UNREADABLE)


def answer_stop(chat: ChatState, stop: Received, has_stopped_a_run: bool) -> None:
    """Drops the messages that came before a /stop and still wait."""
    earlier = chat.waiting[: chat.waiting.index(stop)]
    dropped = [each for each in earlier if not each.command]
    for each in earlier:
        if each.command:
            answer_command(chat, each)
    text = "Stopped." if has_stopped_a_run or dropped else "Nothing is running."
    chat.say(
        stop.reply(f"{text} {len(dropped)} waiting message(s) will not be answered." if dropped else text)
    )
    for each in (*dropped, stop):
        chat.finish(each)
