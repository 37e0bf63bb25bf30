"""Finds the answer that stands for each row of a map: a redo's, the winner of its votes, or a cascade's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Diagnostic
from batchcode.runner.record import Header
from batchcode.runner.row_state import RowState
from batchcode.runner.rows.index import HELD, PENDING, WAITING, RowIndex
from batchcode.runner.rows.row_file import RowFile
from batchcode.store.batches import BatchFolder
from batchcode.tasks.cascade import Guess, Savings, Trust
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapRow
from batchcode.tasks.tally import RowResults, Tally
from batchcode.tasks.votes import normal_form, winner


class Standing(NamedTuple):
    """Holds a row's result, and the index that has it or is to get it."""

    source: RowIndex
    result: Result | None

    @property
    def answered(self) -> Result | None:
        return None if not self.result or self.result.error else self.result


class Answers:
    """Holds an index for each model, vote and redo of a map. No line is rewritten: the choice is made on reading."""

    def __init__(self, folder: BatchFolder, header: Header, rows: RowFile) -> None:
        assert header.rows and header.source.map
        self.rows, self.state, self._call = rows, header.rows, header.source.map
        state, self.trust = self.state, self.state.trust

        def index(questions: Sequence[tuple[str, str]], base: RowState = state) -> RowIndex:
            return RowIndex(folder, header._replace(rows=base._replace(questions=questions)), rows)

        self.main, voting = index(state.questions), [state.cheap] if state.cheap else state.questions
        self.voters = [index(voting) if state.cheap else self.main]
        for number in range(2, state.votes + 1):
            self.voters.append(index([(f"{question}-{number}", model) for question, model in voting]))
        whole = state._replace(fresh=0, limit=None, since=0)
        self.redos = [index([(each.file, each.model)], whole) for each in state.standing_redos]
        self.indexes = list(dict.fromkeys((self.main, *self.voters, *self.redos)))
        self.is_plain = len(self.indexes) == 1

    def due_keys(self) -> Iterator[int]:
        """Yields the keys within --limit."""
        return islice(self.main.locations, self.main.due)

    def is_open(self, key: int) -> bool:
        """Says whether a due row has no result yet."""
        return self.main.locations[key] == WAITING if self.is_plain else not self.standing(key).result

    def open_keys(self) -> Iterator[int]:
        return filter(self.is_open, self.due_keys())

    def voted(self, key: int) -> Standing:
        """Returns the winning vote, or else the first that has failed or is still to be cast."""
        results, votes = list[Result](), list[str]()
        for voter in self.voters:
            standing = Standing(voter, voter.ended(key))
            if not (result := standing.answered) or len(self.voters) == 1:
                return standing
            results.append(result)
            votes.append(normal_form(result.answer))
            if (won := winner(votes, len(self.voters))) is not None:
                break
        assert won is not None
        share = round(votes.count(votes[won]) / len(votes), 3)
        return Standing(self.voters[won], results[won]._replace(agreement=share))

    def standing(self, key: int, before_last_redo: bool = False) -> Standing:
        for redo in reversed(self.redos[:-1] if before_last_redo else self.redos):
            if (redone := Standing(redo, redo.ended(key))).answered:
                return redone
        if not self.state.cheap:
            return self.voted(key)
        own = Standing(self.main, self.main.ended(key))
        if own.result or not self.trust:
            return own
        cheap = self.voted(key)
        return cheap if cheap.answered and self.trust.covers(Guess.of(key, cheap.answered)) else own

    def result_of(self, key: int, row: MapRow, unstarted: Result) -> Result:
        """`unstarted` stands for each row that was due and has no result."""
        if self.is_plain:
            return self.main.result_of(key, row, unstarted)
        result = self._with_all_costs(key, self.standing(key), unstarted)
        return result._replace(position=row.position, name=self.main.name_of(row.position))

    def _with_all_costs(self, key: int, standing: Standing, unstarted: Result) -> Result:
        """Books to the row what all its answers have used, also those that do not stand."""
        result = standing.result or (PENDING if key in self.main.beyond_limit else unstarted)
        ended = list(filter(None, (index.ended(key) for index in self.indexes)))
        steps = (index.spent[key] for index in self.indexes if key in index.spent)
        borrowed = total_of(each.borrowed for each in ended if each.borrowed)
        return result._replace(
            usage=total_of((*(each.usage for each in ended), *steps)),
            borrowed=borrowed if borrowed.total else None,
            started=result.started or max((each.started for each in ended), default=0),
        )

    def usages(self) -> list[Usage]:
        return [usage for index in self.indexes for usage in index.usages()]

    def warnings(self) -> list[Diagnostic]:
        """Reports damage for as long as it may have cost an answer."""
        damage = [note for index in self.indexes for note in index.damage()]
        return damage if damage and (self.redos or next(self.open_keys(), None) is not None) else []

    def results(self, unstarted: Result) -> RowResults:
        """Counts the rows that have no result too, so call it once, at the end."""
        main, sources = self.main, Counter[tuple[RowIndex, int]]()
        tally = self._plain_tally(unstarted) if self.is_plain else self._tally(unstarted, sources)
        is_part = self._call.population or "pending" in tally.counts
        projected = tally.projected(self._call.population or len(main.locations)) if is_part else None

        def read() -> Iterator[tuple[MapRow, Result]]:
            seen = set[int]()
            for key, line in self.rows.lines():
                result = self.result_of(key, row := self.rows.row(line, with_attachments=False), unstarted)
                yield row, result._replace(usage=Usage(), borrowed=None) if key in seen else result
                if main.count_of(key) > 1:
                    seen.add(key)

        savings = self._savings(self.trust, sources) if self.trust else None
        return RowResults(self._call, tally, read, projected, savings=savings)

    def _plain_tally(self, unstarted: Result) -> Tally:
        main = self.main
        for state, result in ((WAITING, unstarted), (HELD, PENDING)):
            if count := main.rows_that_are(state):
                main.tally.add(result, count)
        for usage in main.spent.values():
            main.tally.spend(usage)
        return main.tally

    def _tally(self, unstarted: Result, sources: Counter[tuple[RowIndex, int]]) -> Tally:
        """Also counts the answers in `sources`, by their index and by how many rows share each."""
        tally = Tally()
        for key in self.main.locations:
            standing, rows = self.standing(key), self.main.count_of(key)
            is_reused = not any(index.was_asked_now(key) for index in self.indexes)
            tally.add(self._with_all_costs(key, standing, unstarted), rows, is_reused)
            sources[standing.source, rows] += bool(standing.answered)
        return tally

    def _savings(self, trust: Trust, sources: Counter[tuple[RowIndex, int]]) -> Savings:
        cheap = [(rows, count) for (source, rows), count in sources.items() if source in self.voters]
        main_rows = sum(rows * count for (source, rows), count in sources.items() if source is self.main)
        paid, requests = self.main.tally, sum(count for _, count in cheap)
        return Savings(
            trust,
            self._call.method.target,
            self.state.size - sum(map(self.main.count_of, self.main.beyond_limit)),
            sum(rows * count for rows, count in cheap),
            main_rows,
            total_of(voter.tally.price for voter in self.voters),
            paid.price,
            paid.projected(requests) or Usage(),
        )
