"""Turns a call of `delegate` into tasks with no more rights than their parent, and charges the parent for them."""

from collections.abc import Sequence
from typing import Any

from batchcode import codec
from batchcode.agent.run_log import RunLog
from batchcode.agent.spec import RunSpec
from batchcode.context.exchange import Usage
from batchcode.failure import warning
from batchcode.settings.profiles import Change
from batchcode.settings.tools import entries_of
from batchcode.tasks.delegation import Delegation
from batchcode.tasks.result import Result, public_problem
from batchcode.tasks.task import Origin, Prompt, Task
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Child, ToolContext


def _task(spec: RunSpec, child: Child, position: int) -> Task:
    """The parent's check is not passed on: it judges the whole work, once the parent has an answer."""
    settings, wanted = spec.effective.settings, spec.effective.tools.wanted
    withheld = set(() if child.tools is None else wanted - child.tools)
    withheld.update(["delegate"] * (settings.max_child_depth == 1))
    tools = [*entries_of(settings.tools), *(f"-{name}" for name in sorted(withheld))]
    depth = max(1, settings.max_child_depth - 1)
    own = {"modelconf": settings.modelconf, "tools": tools, "check": None, "max_child_depth": depth}
    origin = Origin(position, {"parent": spec.blank.name}, spec.readable)
    return Task(Prompt(child.content), change=Change({**spec.effective.conf, **own}), origin=origin)


def delegate(
    log: RunLog, spec: RunSpec, context: ToolContext, children: Sequence[Child]
) -> list[dict[str, Any]]:
    """Runs the children, and returns what the model is told of each. The parent's clock stops meanwhile."""
    audit, limit = log.audit, spec.effective.settings.max_children
    if not (run := log.frontend.delegate):
        raise Refusal("TOOL_UNAVAILABLE", "This run cannot delegate.")
    call = next(iter(log.transcript.unanswered.values()))  # calls are answered in order
    key = "c_" + codec.digest(f"{audit.run_id} {call.event.id}".encode())[:16]
    earlier = sum(each[0] for other, each in audit.children.items() if other != key)
    if earlier + len(children) > limit:
        message = f"A run may delegate {limit} tasks, and this one has {max(0, limit - earlier)} left."
        raise Refusal("CHILD_LIMIT", message, "Raise --max-children.")

    def charged() -> Usage:
        return Usage(*audit.children.get(key, [0])[1:])

    def on_spent(total: Usage) -> None:
        if total.total > charged().total:
            audit.spend(total.minus(charged()))
        audit.children = {
            **audit.children,
            key: [len(children), *max(total, charged(), key=lambda it: it.total)],
        }
        log.save_audit()

    on_spent(charged())  # the record names them before they exist, so that none is ever lost track of
    tasks = [_task(spec, child, position) for position, child in enumerate(children)]
    with context.deadline.paused() as unhurried:
        owner = spec.checkout_of or spec.session_id
        results = run(Delegation(key, tasks, owner, unhurried.cancellation, charged(), on_spent))
    for result in results:
        if result.error:
            text = f"{result.name}: {result.error.code}: {result.error.text}"
            audit.note(warning("CHILD_FAILED", f"{text} Its parent was told, so no resume repeats it."))
    return list(map(_told, results))


def _told(result: Result) -> dict[str, Any]:
    return {
        "name": result.name,
        "status": result.status,
        **({"answer": result.answer_text} if result.has_answer else {}),
        **({"error": public_problem(result.error)} if result.error else {}),
        **({"artifacts": result.artifacts} if result.artifacts else {}),
    }
