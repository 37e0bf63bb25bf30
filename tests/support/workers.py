"""Spreads discovered tests over worker processes, and reports them through unittest's own result.

TEST_WORKERS sets how many there are; 1 keeps the tests in this process, as a debugger needs.
"""

import gc
import itertools
import multiprocessing
import os
import unittest
from collections import deque
from multiprocessing.connection import wait
from typing import NamedTuple

MOST_WORKERS = 8


def worker_count():
    """More than there are cores, as a test also waits for retries, deadlines and the disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("TEST_WORKERS") or min(2 * cores, MOST_WORKERS))


class Subject(NamedTuple):
    """Stands for a test, subtest or class fixture of another process."""

    name: str
    title: str
    summary: str | None
    failureException = AssertionError

    @classmethod
    def of(cls, test):
        return cls(test.id(), str(test), test.shortDescription())

    def id(self):
        return self.name

    def shortDescription(self):
        return self.summary

    def __str__(self):
        return self.title


class Recorder(unittest.TestResult):
    """Notes each call as (method, test, further arguments), with tracebacks as text."""

    def __init__(self, like):
        super().__init__()
        self.failfast, self.buffer, self.tb_locals = like.failfast, like.buffer, like.tb_locals
        self.events = []

    def note(self, method, test, *details):
        self.events.append((method, Subject.of(test), *details))

    def startTest(self, test):
        super().startTest(test)
        self.note("startTest", test)

    def stopTest(self, test):
        super().stopTest(test)
        self.note("stopTest", test)

    def addDuration(self, test, elapsed):
        self.note("addDuration", test, elapsed)

    def addSuccess(self, test):
        self.note("addSuccess", test)

    def addSkip(self, test, reason):
        self.note("addSkip", test, str(reason))

    def addUnexpectedSuccess(self, test):
        self.note("addUnexpectedSuccess", test)

    def addExpectedFailure(self, test, err):
        super().addExpectedFailure(test, err)
        self.note("addExpectedFailure", test, self.expectedFailures[-1][1])

    def addFailure(self, test, err):
        super().addFailure(test, err)
        self.note("addFailure", test, self.failures[-1][1])

    def addError(self, test, err):
        super().addError(test, err)
        self.note("addError", test, self.errors[-1][1])

    def addSubTest(self, test, subtest, err):
        if err is not None:
            (self.addFailure if issubclass(err[0], test.failureException) else self.addError)(subtest, err)


def replay(events, result):
    lists = {"addFailure": result.failures, "addError": result.errors}
    lists["addExpectedFailure"] = result.expectedFailures
    for method, test, *details in events:
        if method in lists:
            # A traceback cannot leave its process, so its text takes the place of a dummy's.
            getattr(result, method)(test, (AssertionError, AssertionError(), None))
            lists[method][-1] = (test, *details)
        else:
            getattr(result, method)(test, *details)


def crash_events(job, status):
    for test in map(Subject.of, job):
        yield "startTest", test
        yield (
            "addError",
            test,
            f"The worker process ended with status {status} before it reported this test.\n",
        )
        yield "stopTest", test


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def jobs_of(suite):
    """Each test is a job of its own, unless its class has a fixture to share."""
    for kind, tests in itertools.groupby(each_test(suite), type):
        if kind.setUpClass.__func__ is unittest.TestCase.setUpClass.__func__:
            yield from ([test] for test in tests)
        else:
            yield list(tests)


def work(pipe, parents_pipes, jobs, result):
    for inherited in parents_pipes:  # or no worker would see its own pipe close
        inherited.close()
    gc.freeze()  # collections need not walk, and so copy, all that discovery imported
    gc.set_threshold(20_000)
    try:
        while True:
            recorder = Recorder(result)
            unittest.TestSuite(jobs[pipe.recv()]).run(recorder)
            pipe.send(recorder.events)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        return


class Pool:
    def __init__(self, jobs, result):
        self._jobs, self._result = jobs, result
        self._waiting = deque(range(len(jobs)))
        self._busy = {}  # pipe -> (process, the number of its job)

    def run(self, size):
        try:
            while self._busy or self._has_work():
                while len(self._busy) < size and self._has_work():
                    self._assign(*self._fork())
                for pipe in wait(list(self._busy)):
                    self._collect(pipe)
        finally:
            for pipe, (process, _) in self._busy.items():
                pipe.close()
                process.join()

    def _has_work(self):
        return self._waiting and not self._result.shouldStop

    def _fork(self):
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(theirs, [ours, *self._busy], self._jobs, self._result))
        with theirs:
            process.start()
        return ours, process

    def _assign(self, pipe, process):
        number = self._waiting.popleft()
        self._busy[pipe] = process, number
        pipe.send(number)

    def _collect(self, pipe):
        process, number = self._busy.pop(pipe)
        try:
            events = pipe.recv()
        except (EOFError, OSError):
            pipe.close()
            process.join()
            replay(crash_events(self._jobs[number], process.exitcode), self._result)
            return
        replay(events, self._result)
        if self._has_work():
            self._assign(pipe, process)
        else:
            pipe.close()
            process.join()


class ParallelSuite(unittest.TestSuite):
    def run(self, result, debug=False):
        if debug or worker_count() < 2:
            return super().run(result, debug)
        Pool(list(jobs_of(self)), result).run(worker_count())
        return result
