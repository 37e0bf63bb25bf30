"""Declares and reads what `ask` and `chat` share: which session to use, and its settings."""

from argparse import Namespace

from batchcode.api.conversation import Conversation, last_session
from batchcode.cli.parser import Parser
from batchcode.cli.run_flags import add_attach_encoding
from batchcode.cli.setting_flags import add_settings, change_of
from batchcode.failure import Failure
from batchcode.home import Home


def add_conversation_flags(parser: Parser) -> None:
    about = "Continue the last ask or chat; -c for short."
    parser.add_argument("-c", "--continue", action="store_true", dest="continues", help=about)
    parser.flag("--name", "Name the new session.")
    add_attach_encoding(parser)
    add_settings(parser, ("modelconf", "workdir", "project", "tools", "confirm", "system_prompt"))


def conversation_of(home: Home, arguments: Namespace) -> Conversation:
    if arguments.continues + (arguments.session is not None) + (arguments.name is not None) > 1:
        raise Failure(
            "INPUT_CONFLICT", "-c, a session and --name each say which session to use.", "Choose one."
        )
    session = last_session(home) if arguments.continues else arguments.session
    return Conversation(home, session, change_of(arguments), arguments.name)
