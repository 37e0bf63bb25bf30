"""Words the prompts for the pieces of a long document, and for merging their answers into one."""

from collections.abc import Mapping, Sequence
from typing import Any

from batchcode import codec
from batchcode.bulk.splitting import grouped
from batchcode.context.tokens import estimate
from batchcode.failure import Failure
from batchcode.schema.schema import schema_of
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.rows import MapCall, MapRow
from batchcode.tasks.task import Prompt

_PIECE = (
    "Only one part of the document is attached. Answer from that part alone, as the others are read apart."
)
_MERGE = (
    "The document was too long, so it was read in parts. These are the answers for its parts, in order, each as "
    "one line of JSON. Merge them into the one answer for the whole document. A part that lacks a fact does "
    "not speak against one that has it."
)
_LISTS = " Leave these lists empty, as they are joined for you: "
_LEAST_ROOM = 2000  # tokens of answers in one request
_DEEPEST = 10  # of references that lead to references
_BOUNDS = frozenset(("minItems", "maxItems", "prefixItems", "contains"))


def _resolved(node: object, targets: Mapping[str, object]) -> dict[str, Any]:
    """Looks through references, and through a choice whose only other branch is null."""
    for _ in range(_DEEPEST):
        if not isinstance(node, dict):
            break
        branches = [each for each in node.get("anyOf") or node.get("oneOf") or () if each != {"type": "null"}]
        if "$ref" not in node and len(branches) != 1:
            return node
        node = targets[node["$ref"]] if "$ref" in node else branches[0]
    return {}


def _is_open_list(node: Mapping[str, Any]) -> bool:
    kinds = node.get("type") if _BOUNDS.isdisjoint(node) else None
    return kinds in ("array", ["array"], ["array", "null"], ["null", "array"])


def _joined(lists: Sequence[Any], schema: dict[str, Any]) -> list[Any] | None:
    items = [item for each in lists for item in each or ()]
    if schema.get("uniqueItems"):
        return list({codec.compact(item): item for item in items}.values())
    return items if any(each is not None for each in lists) else None


class PieceMerger:
    """Has the model merge the answers, but joins lists itself, as a model that copies a long one drops items."""

    def __init__(self, call: MapCall) -> None:
        self._call, self._schema = call, schema_of(call.schema) if call.schema else None
        targets = self._schema.parsed.targets if self._schema else {}
        root = _resolved(self._schema and self._schema.parsed.root, targets)
        fields = {key: _resolved(node, targets) for key, node in root.get("properties", {}).items()}
        self._lists = {key: node for key, node in fields.items() if _is_open_list(node)}
        self._root_list = root if _is_open_list(root) else {}

    def piece(self, row: MapRow, attachments: Sequence[Attachment]) -> Prompt:
        shared = row.attachments[: self._call.shared_attachments]
        prompt = self._call.prompt(row._replace(attachments=(*shared, *attachments)))
        # A PDF that is too long as it is may fit one request as text.
        return prompt._replace(content=f"{prompt.content}\n\n{_PIECE}") if row.pieces[1:] else prompt

    def prompts(self, row: MapRow, answers: Sequence[Any]) -> list[Prompt]:
        rest = [self._without_lists(each) for each in answers]
        is_settled = all(
            isinstance(each, dict) and all(it in (None, []) for it in each.values()) for each in rest
        )
        if self._root_list or is_settled or len(answers) == 1:
            return []
        lists = _LISTS + ", ".join(self._lists) + "." if self._lists else ""
        opening = f"{self._call.content(row.fill)}\n\n{_MERGE}{lists}\n"
        groups = grouped(map(codec.compact, rest), estimate, max(self._call.chunk, _LEAST_ROOM), least=2)
        shared = row.attachments[: self._call.shared_attachments]
        return [Prompt(codec.well_formed(opening + "\n".join(lines)), shared) for lines in groups]

    def _without_lists(self, answer: Any) -> Any:
        return (
            answer | {key: [] for key in self._lists if key in answer} if isinstance(answer, dict) else answer
        )

    def merged(self, answers: Sequence[Any], answer: Any) -> Any:
        if self._root_list:
            answer = _joined(answers, self._root_list)
        elif isinstance(answer, dict):
            objects = [each for each in answers if isinstance(each, dict)]
            found = {key: [each[key] for each in objects if key in each] for key in self._lists}
            answer = {key: value for key, value in answer.items() if found.get(key) != []}
            answer |= {key: _joined(lists, self._lists[key]) for key, lists in found.items() if lists}
        if problem := self._schema and self._schema.problem(answer):
            cause = f"The pieces' lists do not fit the schema once they are joined: {problem}"
            raise Failure("ANSWER_INVALID", cause, "Simplify the schema, or leave out --chunk.")
        return answer
