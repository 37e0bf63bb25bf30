"""Finds the sessions without which a batch could not finish."""

from collections import defaultdict

from batchcode.runner.record import Record
from batchcode.runner.stored_batches import result_of
from batchcode.store.sessions import Store
from batchcode.tasks.task import Erased


def needed_sessions(known: Record, store: Store) -> set[str]:
    """Returns the IDs of those that its unfinished tasks continue or fork, as a resume makes all others anew."""
    needed, refs = set[str](), set[str]()
    if known.header.source.script and known.state != "completed":  # its later stages are in no plan yet
        needed.update(entry.sessionid for entry in known.entries if entry.sessionid)
    # A resume follows a task's label to its recorded session, whatever that is called by now.
    labelled: defaultdict[str | None, set[str]] = defaultdict(set)
    for entry in known.entries:
        if entry.sessionid and store.index.find(entry.sessionid):
            for label in filter(None, (entry.task.name, entry.task.session)):
                labelled[label].add(entry.sessionid)
    for entry in known.entries:
        ref = entry.task.session or entry.task.fork_from
        if not ref or isinstance(entry.task.action, Erased):
            continue
        if result_of(entry, known, False, store).status != "completed":
            refs.add(ref)
            if entry.sessionid and not (ref in labelled or store.index.find(ref)):
                needed.add(entry.sessionid)  # a fork whose source is gone cannot be made again
    needed.update(found.id for found in map(store.index.find, refs) if found)
    return needed.union(*(labelled[ref] for ref in refs))
