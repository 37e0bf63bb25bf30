"""Starts work for remote clients, under the operator's policy and within limits that all of them share."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from batchcode import codec
from batchcode.agent.budget import NO_LIMITS, Budget, Limits
from batchcode.agent.pre_check import pre_check
from batchcode.agent.runtime import ProcessRuntime
from batchcode.api.attachments import AttachmentReader
from batchcode.api.batches import StoredBatch
from batchcode.api.defaults import DEFAULTS
from batchcode.api.handle import Handle
from batchcode.api.mapping import WITHOUT_A_SESSION, MapRequest, stage_of_map
from batchcode.api.policy import OperatorPolicy, denied
from batchcode.api.start import admit
from batchcode.bulk.answer_form import form_of
from batchcode.bulk.frames import table_of_records
from batchcode.bulk.map_input import MapInput, map_form
from batchcode.bulk.reading import InputFile
from batchcode.bulk.sources import table_of
from batchcode.documents.text import UNICODE, Encoding, unreadable
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.runner.open_tasks import batch_holding
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.store.batches import BatchFolder
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store
from batchcode.store.survey import Overview, active_ids, overview
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser, check_count
from batchcode.tasks.result import Outcome
from batchcode.tasks.rows import check_fits_in_memory
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Task
from batchcode.tools.path_policy import PathPolicy, open_regular
from batchcode.tools.refusal import Refusal

_AS_GRANTED = Change()


class Grant(NamedTuple):
    """Holds what the operator gives all clients together."""

    change: Change
    options: Options  # of which `parallel` and the budgets count
    attach_encoding: Encoding = UNICODE
    is_daily: bool = False  # the budgets are for each day, and not for the life of the process


def _budget_of(home: Home, grant: Grant) -> Budget:
    limits = Limits(grant.options.budget_tokens, grant.options.budget_cost)
    if not grant.is_daily or limits == NO_LIMITS:
        return Budget(limits, is_shared=True)
    from batchcode.agent.daily_budget import DailyBudget

    return DailyBudget(home, limits)


class RemoteAccess:
    """Admits clients' batches under one grant. Making it raises Failure if no task could run under that."""

    def __init__(self, home: Home, grant: Grant) -> None:
        self.home, self._grant, self._encoding = home, grant, grant.attach_encoding.checked()
        granted = self.policy().settings
        self._parallel = grant.options.parallel or granted.parallel
        pre_check(Resolver(home).check(grant.change.apply({})))
        self._process = ProcessRuntime(self._parallel, _budget_of(home, grant))
        self._admitted: dict[str, float] = {}  # when each of its own batches began, as another may repeat one

    def policy(self, narrowing: Change = _AS_GRANTED) -> OperatorPolicy:
        """Reads the profiles anew, as the operator may have changed them. `narrowing` is for one client alone."""
        needs_prices = self._grant.options.budget_cost is not None
        return OperatorPolicy(Resolver(self.home), self._grant.change.then(narrowing), needs_prices)

    def keep_open(self) -> Callable[[], None]:
        """Keeps connections and MCP servers open between batches, until the returned function is called."""
        self._process.retain()
        return self._process.release

    def admit_stage(self, stage: Stage, options: Options) -> Handle[Outcome]:
        """Admits a stage that has a guard, within the shared limits."""
        assert stage.guard
        return admit(self.home, [stage], options, self._process)

    def read_sent(self, name: str, content: BinaryIO) -> Attachment:
        """Reads a file that a client has sent itself, so that no path is opened for it."""
        return AttachmentReader(self._encoding, home=self.home).read_open(name, content)

    def admit(self, records: Sequence[object], name: str | None) -> Handle[Outcome]:
        """Admits a client's batch objects. The caller starts the handle."""
        options, policy = Options(name=name, parallel=self._parallel), self.policy()
        parser = TaskParser(policy.change, self._reader(policy))
        check_count(len(records))
        tasks = [_task(parser, policy, record, f"Task {number}") for number, record in enumerate(records, 1)]
        handle = self.admit_stage(Stage(tasks, guard=policy), options)
        self._admitted[handle.batch_id] = BatchFolder(self.home, handle.batch_id).last_start()
        return handle

    def admit_map(self, asked: Mapping[str, Any]) -> Handle[Outcome]:
        """Admits a client's rows, or those of a file that an agent may read. They get no tools."""
        policy, form = self.policy(), map_form(asked["prompt"], "prompt")
        answer = form_of(asked.get("labels"), asked.get("extract"), asked.get("answer_schema"))
        change = policy.change.then(DEFAULTS).then(WITHOUT_A_SESSION)
        request = MapRequest(answer, change, int(asked.get("pack", 1)), is_remote=True)
        options = Options(name=asked.get("batch"), parallel=self._parallel)
        with ExitStack() as held:
            if "path" in asked:
                real, stream = held.enter_context(_opened(policy.paths, "path", asked["path"]))
                file = InputFile(stream, real, os.path.splitext(real)[1].lower())
                request = request._replace(path=real, sheet=asked.get("sheet"))
                table = table_of(file._replace(sheet=request.sheet), form)
            else:
                table = table_of_records(asked["rows"])
            given = MapInput(table, form, self._reader(policy))
            stage, options = stage_of_map(self.home, given, request, options)
        assert stage.rows
        check_fits_in_memory(stage.rows.size, "A remote map", "Split the rows, or use `batchcode map`.")
        stage = stage._replace(guard=policy, warnings=[*stage.warnings, *form.doubled_braces(table)])
        return self.admit_stage(stage, options)

    def check(self, batch: StoredBatch) -> None:
        """Raises Failure unless clients may see this batch."""
        with Store.open(self.home) as store:
            self.policy().check_batch(store, batch.folder)

    def session(self, name: str) -> SessionRef:
        """Finds a session that clients may watch and steer, or raises Failure."""
        with Store.open(self.home) as store:
            self.check_session(store, ref := store.index.require(name))
        return ref

    def check_session(self, store: Store, ref: SessionRef) -> None:
        (policy := self.policy()).check_session(store, ref)
        if (folder := batch_holding(store, ref.id)) and self._admitted.get(folder.id) != folder.last_start():
            policy.check_running(store, ref, folder)

    def sessions(self, after: str, most: int) -> list[Overview]:
        """Returns the first sessions that clients may use, in the order of their names."""
        policy, found = self.policy(), list[Overview]()
        with Store.open(self.home) as store:
            index, active = store.index, active_ids(store)
            for name in sorted(name for name in index.names.keys() - index.unlisted if name > after):
                ref = SessionRef(name, index.names[name])
                try:
                    policy.check_session(store, ref)
                except (Failure, OSError):
                    continue
                found.append(overview(store, ref, ref.id in active, []))
                if len(found) == most:
                    break
        return found

    def _reader(self, policy: OperatorPolicy) -> Callable[[str], Attachment]:
        return partial(self._attachment, AttachmentReader(self._encoding, home=self.home), policy.paths)

    def _attachment(self, reader: AttachmentReader, paths: PathPolicy, path: str) -> Attachment:
        """Reads a file as the agent's own read_file would, and labels it with its real path."""
        with _opened(paths, "attach", path) as (real, file):
            return reader.read_open(real, file)


@contextmanager
def _opened(paths: PathPolicy, key: str, path: str) -> Iterator[tuple[str, BinaryIO]]:
    """Opens the file that a client names under `key`, and gives its real path too."""
    noun, instead = ("attachment", "text in content") if key == "attach" else ("file", "rows in rows")
    try:
        with open(open_regular(real := paths.readable(path)), "rb") as file:
            yield real, file
    except Refusal as refusal:
        cause = f"{key} is refused: {codec.shorten(refusal.message, 2000)}"
        raise denied(key, cause, f"Put the {instead} instead.") from None
    except OSError as error:
        raise unreadable(f"The {noun} {codec.shorten(path, 500)}", error) from None


def _task(parser: TaskParser, policy: OperatorPolicy, record: Any, place: str) -> Task:
    try:
        return parser.task(policy.confined(record) if isinstance(record, Mapping) else record)
    except Failure as failure:
        raise failure.within(place) from None
