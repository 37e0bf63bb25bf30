"""`batchcode.run`, called from a program of the user's."""

import json
import signal
import sys

from support import CliTestCase, http_error, stall, submit

PROGRAM = (sys.executable, "-S", "-c")


class Run(CliTestCase):
    def value_of(self, code):
        """What the program leaves in `value`. That is all that may be printed."""
        result = self.ok(f"import batchcode, json\n{code}\nprint(json.dumps(value))", command=PROGRAM)
        self.assertEqual(result.stderr, "")
        return json.loads(result.stdout)

    def test_an_empty_attachment_is_a_warning_of_its_own_task(self):
        self.write("cwd/empty.txt", "")
        code = """results = batchcode.run(["a", {"content": "b", "attach": ["empty.txt"]}])
value = [[warning.code for warning in result.warnings] for result in results]"""
        self.assertEqual(self.value_of(code), [[], ["EMPTY_ATTACHMENT"]])

    def test_what_is_no_list_of_tasks_is_refused_with_what_to_pass(self):
        code = """import io, pathlib
class Frame(list): columns = ["id", "text"]
class Series(list): columns, ndim = "the value with this label", 1
path, value = pathlib.Path("a.txt"), []
for tasks in (Frame(Frame.columns), {"content": ["a", "b"]}, {"text": {0: "a"}}, b"a", path, [path],
              io.BytesIO(b"a"), None, 7, Series(["a"]), {"b"}, io.StringIO("c"), {"content": "d", "unset": []}):
    try:
        value.append(batchcode.run(tasks)[0].answer)
    except batchcode.Failure as failure:
        value.append([failure.code, "Pass a list of texts" in failure.next_step])"""
        answers = [f"echo: {letter}" for letter in "abcd"]
        self.assertEqual(self.value_of(code), [["INVALID_TASK", True]] * 9 + answers)
        self.assertEqual(len(self.home.names), 4)

    def test_results_come_in_order_and_a_failed_task_is_one_of_them(self):
        self.provider.script_for("bad", http_error(400))
        self.provider.script_for("count", submit(3))
        code = """import pathlib
tasks = ["plain", "bad", {"name": "n", "content": "count", "answer_schema": {"type": "integer"}}]
results = batchcode.run(iter(tasks), parallel=2, temperature=0.25, workdir=pathlib.Path.cwd())
value = [[r.index, r.ok, r.answer, r.error and r.error.code] for r in results], results[0].usage.input_tokens"""
        rows = [[0, True, "echo: plain", None], [1, False, None, "API_HTTP_ERROR"], [2, True, 3, None]]
        self.assertEqual(self.value_of(code), [rows, 20])
        self.assertEqual({request.json["temperature"] for request in self.provider.requests}, {0.25})
        self.assertEqual(self.home.session("n").conf["workdir"], str(self.cwd))

    def test_refused_input_raises_and_runs_nothing(self):
        code = """value = [batchcode.run([])]
for tasks, settings in ((["a", {"contnt": "b"}], {}), ([object()], {}), ("a", {"temprature": 1}),
                        ("a", {"parallel": 0}), ("a", {"budget_tokens": -1})):
    try:
        batchcode.run(tasks, **settings)
    except batchcode.Failure as failure:
        value.append(failure.code)"""
        codes = ["INVALID_TASK", "INVALID_TASK", "INVALID_CONFIG", "INVALID_CONFIG", "INVALID_ARGUMENT"]
        self.assertEqual(self.value_of(code), [[], *codes])
        self.assertEqual((self.provider.requests, self.home.names), ([], {}))

    def test_calls_from_threads_share_nothing_and_leave_the_process_as_it_was(self):
        code = """import concurrent.futures, os, signal, sys
state = lambda: (signal.getsignal(signal.SIGINT), sys.getswitchinterval(), len(os.listdir("/dev/fd")))
before = state()
with concurrent.futures.ThreadPoolExecutor() as pool:
    value = [results[0].answer for results in pool.map(batchcode.run, "abc")], state() == before"""
        self.assertEqual(self.value_of(code), [["echo: a", "echo: b", "echo: c"], True])

    def test_ctrl_c_is_raised_and_the_named_batch_goes_on_from_there(self):
        call = "batchcode.run(['a', 'b'], batch='b', parallel=1, stop_on_submit=True)"
        self.provider.script_for("b", stall())
        running = self.start(
            f"import batchcode\ntry: {call}\nexcept KeyboardInterrupt: print('raised')", command=PROGRAM
        )
        self.provider.wait_for_requests(2)
        self.assertEqual(running.signal(signal.SIGINT).stdout, "raised\n")
        self.assertEqual(
            self.value_of(f"value = [result.answer for result in {call}]"), ["echo: a", "echo: b"]
        )
        self.assertEqual(len(self.provider.requests_for("a")), 1)

    def test_importing_the_package_loads_nothing_else(self):
        code = "import sys; value = [name for name in sys.modules if name.startswith('batchcode.')]"
        self.assertEqual(self.value_of(code), [])
