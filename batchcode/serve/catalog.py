"""Describes the tools to a host's model. The same schemas check their arguments."""

from typing import Any

from batchcode.api.policy import FREE, QUOTAS

INSTRUCTIONS = (
    "Runs LLM agents in parallel, each in a durable session, and returns only their answers. "
    "An agent sees nothing but its task's content, so make each task self-contained."
)
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_SESSION = {**_TEXT, "description": "Required: its name or ID."}
_TIMEOUT = {
    "type": "number",
    "minimum": 0,
    "description": "Seconds to wait. Then state is running, only counts come back, and the work goes on. "
    "Default: until it ends.",
}
_TASK = {
    "type": "object",
    "description": f"Other keys: rerun, resume, {', '.join(FREE)}; and, only to lower them, {', '.join(QUOTAS)}.",
    "properties": {
        "content": {**_TEXT, "description": "The prompt."},
        "name": {**_TEXT, "description": "Names the new session."},
        "session": {**_TEXT, "description": "A session to continue."},
        "fork_from": {**_TEXT, "description": "A session whose history the new one starts with."},
        "needs": {**_TEXTS, "description": "Names of tasks in this call whose answers it gets first."},
        "attach": {
            **_TEXTS,
            "description": "Paths of files (text, picture, PDF, docx, xlsx) to put ahead of the content.",
        },
        "answer_schema": {"type": "object", "description": "A JSON Schema that the answer must fit."},
        "tools": {**_TEXT, "description": "Narrows the agent's tools: a,b or -a or none."},
    },
}


def _tool(description: str, properties: dict[str, Any], required: list[str], reads: bool) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return {"description": description, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


TOOLS = {
    "run_tasks": _tool(
        "Run agents in parallel, one for each task, and return each one's status and answer.",
        {
            "tasks": {"type": "array", "minItems": 1, "items": _TASK},
            "batch": {
                **_TEXT,
                "description": "A name. Repeating the call then runs only what is unfinished.",
            },
            "timeout": _TIMEOUT,
        },
        ["tasks"],
        reads=False,
    ),
    "map_rows": _tool(
        "Put one prompt to each row of a table, with one small request a row, and return the rows with their "
        "answers. Give prompt, and rows or path. A row that was answered before costs nothing.",
        {
            "prompt": {**_TEXT, "description": "{column} in it is the row's value."},
            "rows": {"type": "array", "minItems": 1, "items": {"type": "object"}},
            "path": {**_TEXT, "description": "A CSV, TSV, JSON or xlsx file, in place of rows."},
            "sheet": {**_TEXT, "description": "Which sheet of an xlsx file."},
            "labels": {**_TEXTS, "description": "The answer is one of these, under `label`."},
            "extract": {
                **_TEXT,
                "description": "Fields to fill: vendor,total:number,paid:boolean,due:date,items:list",
            },
            "answer_schema": {"type": "object", "description": "Or a JSON Schema that each answer must fit."},
            "pack": {"type": "integer", "minimum": 1, "description": "Rows in each request. Default: 1."},
            "batch": {**_TEXT, "description": "A name. Default: a derived one."},
            "timeout": _TIMEOUT,
        },
        [],  # the service checks that it has a prompt, and rows or a path
        reads=False,
    ),
    "wait_batch": _tool(
        "Wait for a batch that a call left running, or read a finished one's results again.",
        {"batch": {**_TEXT, "description": "Its ID or name."}, "timeout": _TIMEOUT},
        ["batch"],
        reads=True,
    ),
    "list_sessions": _tool(
        "List the sessions that a task may continue or fork, by name.",
        {
            "limit": {"type": "integer", "minimum": 1, "maximum": 1000, "description": "Default: 100."},
            "after": {**_TEXT, "description": "The `next` of the previous page."},
        },
        [],
        reads=True,
    ),
    "follow_session": _tool(
        "Read one agent's steps, also while it runs. Waits for a new step or the end, up to timeout.",
        {
            "session": _SESSION,
            "after": {"type": "integer", "minimum": 0, "description": "The `next` of the previous call."},
            "timeout": {"type": "number", "minimum": 0, "description": "Seconds to wait. Default: 0."},
        },
        [],
        reads=True,
    ),
    "send_message": _tool(
        "Give a running or queued agent a message, which it reads before its next request.",
        {"session": _SESSION, "text": {**_TEXT, "description": "Required."}},
        [],
        reads=False,
    ),
    "cancel_session": _tool(
        "Stop one agent, while its batch goes on.", {"session": _SESSION}, [], reads=False
    ),
}


def argument_schema(name: str) -> dict[str, Any]:
    """Leaves tasks, rows and labels to their parsers, which take more forms than are advertised and explain better."""
    schema: dict[str, Any] = TOOLS[name]["inputSchema"]
    listed = {"type": "array", "minItems": 1}
    loose = {"tasks": listed, "rows": listed, "labels": {}, "extract": {}}
    required = [key for key in ("session", "text") if key in schema["properties"]] or schema["required"]
    return {
        **schema,
        "required": required,
        "properties": {key: loose.get(key, own) for key, own in schema["properties"].items()},
    }
