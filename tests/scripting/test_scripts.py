"""`batchcode script`: the examples, the API in each language, and what a repeat does."""

import json
import re
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from support import REPO, CliTestCase, anthropic, http_error, responses, stall, submit

EXAMPLES = REPO / "scripts" / "examples"


def node_version():
    said = subprocess.check_output(["node", "-v"], text=True) if shutil.which("node") else ""
    return tuple(map(int, re.findall(r"\d+", said)))


NODE = node_version()
needs_lua = unittest.skipUnless(shutil.which("lua5.4") or shutil.which("lua"), "no lua is on PATH")
needs_node = unittest.skipUnless(NODE >= (18, 19), "no node 18.19 or newer is on PATH")
needs_typescript = unittest.skipUnless(NODE >= (22, 6), "TypeScript needs node 22.6 or newer on PATH")


class ScriptCase(CliTestCase):
    def python(self, *lines):
        """A script whose main has these lines, from line 2 on."""
        return self.write("cwd/plan.py", "\n    ".join(("def main(batch):", *lines)))

    def tabs(self, *tabs):
        return self.python(*(f"batch.open_tab({tab!r})" for tab in tabs))

    def script(self, path, *flags, **options):
        return self.batchcode("script", path, "--json", "--stop-on-submit", *flags, **options)

    def answers(self, result, status=0):
        self.assertEqual(result.returncode, status, result)
        return [task["answer"] or task["error"]["code"] for task in result.json["tasks"]]

    def context_of(self, prompt):
        return self.provider.requests_for(prompt)[-1].conversation.prompts

    def asked(self):
        """The prompts that were sent since the last call."""
        prompts = [request.conversation.prompt for request in self.provider.requests]
        self.provider.requests.clear()
        return prompts

    def assert_script_error(self, path, line, *words):
        said = self.assert_refused("SCRIPT_ERROR", "script", path).diagnostic("SCRIPT_ERROR")
        for word in (f"Batch script error in {path}{line and f':{line}'}: ", *words):
            self.assertIn(word, said)


class Examples(ScriptCase):
    def review(self, ending):
        for package in ("core", "cli"):
            self.write(f"cwd/packages/{package}/main.c", "")
        words = ("script", EXAMPLES / f"review.{ending}", "--", "packages/core", "packages/cli")
        files, plan = self.home.files(), self.ok(*words[:2], "--dry-run", *words[2:])
        self.assertEqual((self.home.files(), self.provider.requests, plan.stderr), (files, [], ""))
        expected = ["Batch dry-run: 2 request(s)"]
        for number, folder in enumerate(words[3:], 1):
            expected += [
                f"{number}. name=review-{folder} mode=clear workdir={folder}",
                "   prompts: 2 exclusive round(s)",
                f"     1. Read the code of {folder} and list its likely bugs, each with its file and line.",
                "     2. Check each against the code again. Keep the three worst that hold up.",
            ]
        self.assertEqual(plan.stdout.splitlines(), expected)
        self.assertEqual(len(self.answers(self.script(*words[1:]))), 4)
        self.assertEqual(self.home.session("review-packages-cli").conf["workdir"], f"{self.cwd}/packages/cli")

    def test_review_in_python(self):
        self.review("py")

    @needs_lua
    def test_review_in_lua(self):
        self.review("lua")

    @needs_typescript
    def test_review_in_typescript(self):
        self.review("ts")

    def test_comparison(self):
        result = self.script(EXAMPLES / "compare.py", "--", "Why?", "mock", "deepseek/deepseek-flash")
        self.assertEqual(list(result.tasks), ["compare-mock", "compare-deepseek-deepseek-flash"])
        models = {request.conversation.model for request in self.provider.requests_for("Why?")}
        self.assertEqual(models, {"mock-model", "deepseek-flash"})

    def test_sequence(self):
        self.assertEqual(len(self.answers(self.script(EXAMPLES / "sequence.py"))), 3)
        first, _, summary, last = (request.conversation for request in self.provider.requests)
        self.assertIn("first day", first.system)
        self.assertIn("submit_answer", first.system)
        self.assertIn("summary", summary.prompt)
        self.assertNotIn(first.prompt, last.prompts)

    def test_the_critique_loop_branches_on_answers_and_goes_on_after_a_failure(self):
        words = (EXAMPLES / "critique.py", "--batch=poem", "--", "A poem")
        plan = self.ok("script", "--dry-run", *words).stdout
        self.assertRegex(plan, r"\ABatch dry-run: 1 request\(s\)\n(.*\n){2}.*stops at the script's first run")
        self.provider.script(submit("one"), submit("Too dull"), http_error(400))
        self.assertEqual(self.answers(self.script(*words), 1), ["one", "Too dull", "API_HTTP_ERROR"])
        self.provider.script(submit("two"), submit("APPROVED"))
        for _ in range(2):
            result = self.script(*words)
            self.assertEqual(self.answers(result), ["one", "Too dull", "two", "APPROVED"])
            self.assertIn("Approved in round 2.", result.stderr)
        self.assertEqual([len(each.conversation.prompts) for each in self.provider.requests], [1, 1, 2, 2, 1])


class Plans(ScriptCase):
    def test_no_local_command_is_paid_for_as_a_prompt(self):
        steps = ["a", "/clear", "b", "/follow-up", "/follow-up c", "/follow-up /clear", "d"]
        result = self.script(self.tabs({"name": "t", "prompts": steps}))
        self.assertEqual(result.codes("warning"), ["COMMAND_SKIPPED"])
        sent = [each.conversation.prompts for each in self.provider.requests]
        self.assertEqual(sent, [["a"], ["b"], ["b", "c"], ["d"]])

        self.assert_script_error(self.tabs({"name": "t", "prompt": "/batch next.lua"}), 2, "/batch cannot")

    def test_render_warns_once_of_doubled_braces_around_a_variable(self):
        path = self.python("for n in 'ab': batch.open_tab(name=n, prompt=batch.render('{{ n }} {{x}}', n=n))")
        for result in (self.script(path), self.script(path, "--dry-run")):
            self.assertEqual(result.codes("warning"), ["DOUBLED_BRACES"])
            self.assertRegex(result.diagnostic("DOUBLED_BRACES"), r"count=2 .*for \{\{n\}\}\. Write \{n\} ")

    def test_modes(self):
        self.batch([{"name": name, "content": "old"} for name in ("kept", "cleared", "deleted")])
        before = self.home.names
        path = self.tabs(
            {"name": "kept", "prompt": "a", "workdir": "nowhere"},
            {"name": "cleared", "prompt": "b", "mode": "clear"},
            {"name": "deleted", "prompt": "c", "mode": "delete", "system_prompt": "You are terse."},
            {"name": "deleted", "prompt": "d", "mode": "delete"},
            {"name": "empty", "context_limit": " 32.5K "},
        )
        self.assertEqual(self.answers(self.script(path)), [f"echo: {letter}" for letter in "abcd"])
        self.assertEqual([self.context_of(each) for each in "abcd"], [["old", "a"], ["b"], ["c"], ["c", "d"]])
        self.assertEqual([name for name in before if self.home.names[name] != before[name]], ["deleted"])
        self.assertFalse((self.home.path / "session" / before["deleted"]).exists())
        self.assertEqual(self.home.session("cleared").values("user_content"), ["old", "b"])
        self.assertIn("You are terse.", self.provider.requests_for("d")[0].conversation.system)
        self.assertEqual(self.home.session("empty").conf["context_limit"], 32500)

    def test_commands(self):
        steps = [
            "a",
            "/color red",
            " ",
            "/model deepseek-flash",
            "b",
            "/reset now",
            "/what",
            "/context-limit 9k",
        ]
        limited = {"context_limit": 50000}
        path = self.tabs(
            {"name": "t", "prompts": steps},
            {"name": "reset", "prompt": "/context-limit reset", **limited},
            {"name": "moved", "prompt": "/model mock", **limited},
        )
        result = self.script(path)
        self.assertEqual(self.answers(result), ["echo: a", "echo: b", "echo: /what"])
        self.assertEqual(result.codes("warning"), ["COMMAND_SKIPPED", "ARGUMENT_IGNORED"])
        self.assertEqual(
            [(each.conversation.model, each.conversation.prompts) for each in self.provider.requests],
            [("mock-model", ["a"]), ("deepseek-flash", ["a", "b"]), ("deepseek-flash", ["/what"])],
        )
        limits = [self.home.session(name).conf.get("context_limit") for name in ("t", "reset", "moved")]
        self.assertEqual(limits, [9000, None, None])

    def test_thinking_reaches_each_protocol_in_its_own_words(self):
        self.add_profile("claude", url=self.provider.url_for(anthropic))
        self.add_profile("gpt", url=self.provider.url_for(responses))
        self.add_profile("local", provider="vllm")
        expected = {
            "mock off": {"reasoning_effort": "none"},
            "local max": {"reasoning_effort": "high"},
            "gpt max": {"reasoning": {"effort": "xhigh"}},
            "claude off": {"thinking": {"type": "disabled"}},
            "claude minimal": {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            "deepseek-flash off": {"thinking": {"type": "disabled"}},
            "deepseek-flash medium": {"thinking": {"type": "enabled"}, "reasoning_effort": "high"},
        }
        tabs = ({"name": n, "prompt": n, "model": n.split()[0], "thinking": n.split()[1]} for n in expected)
        self.answers(self.script(self.tabs(*tabs)))
        keys = ("thinking", "reasoning", "reasoning_effort", "output_config")
        bodies = {name: self.provider.requests_for(name)[0].json for name in expected}
        sent = {name: {key: body[key] for key in keys if key in body} for name, body in bodies.items()}
        self.assertEqual(sent, expected)

    def test_every_listed_id_leads_back_to_its_own_profile(self):
        self.add_profile("another")
        self.add_profile("flash", model="deepseek-flash")
        self.add_profile("off", model="gone", disabled=True)
        path = self.python(
            "for model in batch.list_models()[:-1]: batch.open_tab(name=model['display_name'], model=model['id'])",
            "print(*map(batch.resolve_model, [' deepseek-flash ', 'mock-model', 'another/mock-model']))",
        )
        self.assertIn(
            "openai/deepseek-flash openai/mock-model another/mock-model\n", self.script(path).stderr
        )
        for name in ("another", "deepseek-flash", "flash", "mock"):
            self.assertEqual(self.home.session(name).conf["modelconf"], name)

    def test_each_rule_refuses_its_request_and_keeps_nothing_of_it(self):
        self.home.add_session("old")
        self.add_profile("off", model="gone", disabled=True)
        rules = [
            ({"name": ""}, "name is missing"),
            ({"name": "a-b"}, "would both be the session a-b"),
            ({"promt": "x"}, "Did you mean prompt?"),
            ({"prompt": 1}, "prompt is not a string"),
            ({"prompt": "x", "prompts": ["y"]}, "both prompt and prompts"),
            ({"prompts": "x"}, "not an array"),
            ({"prompts": ["", " "]}, "no entry"),
            ({"prompts": ["x", " !ls"]}, "Shell input"),
            ({"prompts": ["x", "/model"]}, "names no model"),
            ({"mode": "reset"}, "append, clear, delete"),
            ({"thinking": "hard"}, "off, minimal"),
            *(({"context_limit": limit}, "context limit") for limit in (0, 1.5, True, "2m", 2**53)),
            ({"mode": "clear", "system_prompt": ""}, 'cannot go with mode "clear"'),
            ({"name": "old", "system_prompt": "x"}, "needs a new tab"),
            ({"model": "gone"}, "No available model matches: gone"),
            ({"model": "openai/gone"}, "Model is disabled: openai/gone"),
            ({"model": "off"}, "Model is disabled: off"),
        ]
        path = self.python(
            "batch.open_tab(name='a/b')",
            f"for fields, _ in {rules!r}:",
            "    try: batch.open_tab({'name': 't', **fields})",
            "    except Exception as error: print(error)",
        )
        result = self.ok("script", path, "--dry-run")
        self.assertEqual(result.stdout, "Batch dry-run: 1 request(s)\n1. name=a/b\n   prompt: (none)\n")
        for (_, words), line in zip(rules, result.stderr.splitlines(), strict=True):
            self.assertIn(words, line)

    def test_a_bad_script_or_plan_changes_nothing(self):
        self.home.add_session("old")
        first = "batch.open_tab(name='old', mode='delete', prompt='x')"
        self.assert_script_error(self.python(first, "batch.open_tab(name='t', mod=1)"), 3, "Error: tab t: ")
        self.assert_script_error(self.python(first, "1 / 0"), 3, "ZeroDivisionError")
        self.assert_script_error(self.python("= 1"), 2, "SyntaxError")
        self.assert_script_error(self.write("cwd/empty.py", ""), "", "no main")
        self.assert_refused(
            "INVALID_CONFIG", "script", self.python(first, "batch.open_tab(name='t', workdir='no')")
        )
        self.assert_refused("NOT_FOUND", "script", "missing.py")
        self.assert_refused("INVALID_ARGUMENT", "script")

    def test_sessions_run_side_by_side_and_a_failure_skips_the_rest_of_its_own(self):
        gate = self.provider.gate(opens_at=2)
        self.provider.script_for("a1", gate.hold(http_error(400)))
        self.provider.script_for("b1", gate.hold(submit("fine")))
        path = self.tabs({"name": "a", "prompts": ["a1", "a2"]}, {"name": "b", "prompts": ["b1", "b2"]})
        self.assertEqual(
            self.answers(self.script(path), 1), ["API_HTTP_ERROR", "DEPENDENCY_FAILED", "fine", "echo: b2"]
        )


class Languages(ScriptCase):
    def assert_whole_api(self, name, text, script_dir="tools"):
        """The script prints one word for each call, and gets an awkward argument back as a prompt."""
        session, awkward = self.home.add_session("a-b"), '"é\\1\n🙂 {x}'
        self.write(f"cwd/work/tools/{name}", text)
        result = self.script(f"tools/{name}", "--workdir=work", "--", awkward, "--json")
        self.assertEqual(self.answers(result), [f"echo: {awkward}"])
        work = f"{self.cwd}/work"
        expected = [
            work,
            f"{work}/{script_dir}",
            "true",
            session.id,
            "deepseek-flash",
            "openai/mock-model",
            "2{}",
        ]
        self.assertEqual(result.stderr.lower().split()[:7], [word.lower() for word in expected])
        conf = self.home.session("t").conf
        self.assertEqual((conf["workdir"], conf["context_limit"]), (work, 32000))

    def test_python(self):
        self.write("cwd/work/tools/helper.py", "LIMIT = 32000")
        for module in ("email", "queue", "http"):
            self.write(f"cwd/work/tools/{module}.py", "raise SystemExit('not the standard one')")
        text = """import os, pathlib, helper
def main(b):
    print(b.current_workdir(), b.script_dir(), b.tab_exists("a/b"), b.list_tabs()[0]["session_id"])
    os.system("echo " + b.list_models()[0]["model_id"])
    print(b.resolve_model("mock-model"), b.render("{n}{{}}", n=2))
    b.open_tab(name="t", prompt=b.args()[0], context_limit=helper.LIMIT, workdir=pathlib.Path())"""
        self.assert_whole_api("all.py", text)
        self.assertFalse((self.cwd / "work/tools/__pycache__").exists())

    @needs_lua
    def test_lua(self):
        self.write("cwd/work/tools/sub/helper.lua", "return { folder = mixcode.script_dir() }")
        text = """local b = batchcode
print(b.current_workdir(), require("sub.helper").folder, b.tab_exists("a/b"), b.list_tabs()[1].session_id)
print(b.list_models()[1].model_id, b.resolve_model("mock-model"), render("{n}{{}}", { n = 4 / 2 }))
mixcode.open_tab({ name = "t", prompt = b.args()[1], context_limit = 32e3 })"""
        self.assert_whole_api("all.lua", text, "tools/sub")
        for line, words in {
            'mixcode.open_tab({ name = "t", prompts = { "a", nil, "b" } })': "tab t: prompts is not an array",
            'mixcode:open_tab({ name = "t" })': "with a dot",
            "mixcode.run()": "Only a Python script",
            "x = = 1": "unexpected symbol",
        }.items():
            self.assert_script_error(self.write("cwd/bad.lua", f"\n{line}"), 2, words)

    @needs_node
    def test_javascript(self):
        self.write("cwd/package.json", '{"type":"commonjs"}')
        text = """export default async (b) => {
  console.log(b.currentWorkdir(), b.scriptDir(), b.tabExists("a/b"), b.listTabs()[0].sessionId);
  await new Promise((resolve) => setTimeout(resolve));
  console.log(b.listModels()[0].modelId, b.resolveModel("mock-model"), b.render("{n}{{}}", { n: 2 }));
  b.openTab({ name: "t", prompt: b.args()[0], prompts: null, model: undefined, contextLimit: "32k" });
};"""
        self.assert_whole_api("all.js", text)
        for line, words in {
            'b.openTab({ name: "t", system_prompt: "x" })': "Did you mean systemPrompt?",
            'b.openTab({ name: "t" }); Promise.reject(new Error("not awaited"))': "not awaited",
            "x = = 1": "SyntaxError",
        }.items():
            self.assert_script_error(
                self.write("cwd/bad.mjs", f"export default (b) => {{\n{line} }}"), 2, words
            )
        self.assert_script_error(self.write("cwd/bad.mjs", "export default 1"), "", "default export")

    @needs_node
    def test_the_plan_runs_though_the_interpreter_never_exits(self):
        text = """process.on("exit", () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0));
export default (b) => b.openTab({ name: "t", prompt: "go" });"""
        self.assertEqual(self.answers(self.script(self.write("cwd/stuck.mjs", text))), ["echo: go"])

    def test_a_missing_or_old_interpreter_says_what_to_install(self):
        self.write("old/node", "#!/bin/sh\necho v20.1.0").chmod(0o755)
        self.write("old/lua", "#!/bin/sh\necho Lua 5.1.5 >&2").chmod(0o755)
        for folder, name, words in (
            ("none", "a.lua", "no lua on PATH.*apt install lua5.4"),
            ("none", "a.js", "no node on PATH.*Install node 18.19"),
            ("old", "a.lua", "version 5.1.*Install lua 5.3"),
            ("old", "a.ts", "version 20.1.*Install node 22.6"),
        ):
            path, env = self.write(f"cwd/{name}", ""), {"PATH": str(self.root / folder)}
            self.assertRegex(
                self.assert_refused("INTERPRETER_MISSING", "script", path, env=env).stderr, words
            )

    def test_the_stubs_name_every_call_and_field(self):
        typescript, lua = (
            Path(path).read_text() for path in self.ok("script", "--stubs").stdout.splitlines()
        )
        path = self.python(
            "from batchcode.scripting.request import TabRequest",
            "calls = [name for name in dir(batch) if name[0] != '_' and name != 'run']",
            "print(*calls, *TabRequest._fields, *batch.list_models()[0])",
        )
        names = self.ok("script", path, "--dry-run").stderr.split()
        self.assertIn("open_tab", names)
        for name in names:
            self.assertRegex(lua, rf"(@field |function batchcode\.){name}\b")
            self.assertRegex(typescript, rf"\n  {re.sub('_(.)', lambda found: found[1].upper(), name)}[(?:]")


class Repeats(ScriptCase):
    def interrupt(self, path, prompt, number):
        self.provider.script_for(prompt, stall())
        running = self.start("script", path, "--batch=b", "--stop-on-submit", "--json", "--parallel=1")
        self.provider.wait_until(lambda: self.provider.requests_for(prompt), prompt)
        return running.signal(number)

    def test_a_repeat_neither_deletes_nor_clears_again(self):
        self.batch([{"name": name, "content": "old"} for name in "dc"])
        path = self.python(
            "batch.open_tab(name='d', mode='delete', prompts=['d1', 'd2'])",
            "batch.open_tab(name='c', mode='clear', prompts=['c1', 'c2'])",
            "if not batch.tab_exists('n'): batch.open_tab(name='n', system_prompt='New.', prompt='n1')",
        )
        for prompt in ("d2", "c2"):
            self.provider.script_for(prompt, http_error(400), http_error(400))
        self.answers(self.script(path, "--batch=b"), 1)
        self.answers(self.script(path, "--batch=b"), 1)
        names = self.home.names
        self.assertEqual(len(self.answers(self.batchcode("batch", "resume", "b", "--json"))), 5)
        self.assertEqual([self.context_of("d2"), self.context_of("c2")], [["d1", "d2"], ["c1", "c2"]])
        self.assertEqual([len(self.provider.requests_for(each)) for each in ("d1", "c1", "n1")], [1, 1, 1])
        self.assertEqual(self.home.names, names)
        self.assert_refused(
            "BATCH_MISMATCH", "script", self.tabs({"name": "d", "prompt": "new"}), "--batch=b"
        )

    def test_queued_prompts_outlive_a_kill(self):
        self.home.add_session("t")
        path = self.tabs(
            {"name": "t", "mode": "delete", "prompts": ["a", "b", "c"]}, {"name": "u", "prompt": "d"}
        )
        self.interrupt(path, "b", signal.SIGKILL)
        self.assertEqual(self.answers(self.script(path, "--batch=b")), [f"echo: {each}" for each in "abcd"])
        self.assertEqual(self.context_of("c"), ["a", "b", "c"])

    def staged(self):
        return self.python(
            "text = 'go'",
            "for mode in ('delete', 'clear', 'append'):",
            "    batch.open_tab(name='t', mode=mode, prompt=text)",
            "    try: text = batch.run()[0].answer",
            "    except Exception: print('caught')",
        )

    def test_batch_resume_runs_the_script_again_after_a_kill(self):
        self.interrupt(self.staged(), "echo: go", signal.SIGKILL)
        self.asked()
        self.assertEqual(
            len(self.answers(self.batchcode("batch", "resume", "b", "--json", cwd=self.root))), 3
        )
        self.assertEqual(self.context_of("echo: echo: go"), ["echo: go", "echo: echo: go"])
        self.assertEqual(self.asked(), ["echo: go", "echo: echo: go"])

    def test_a_signal_or_the_budget_ends_the_script_with_its_results(self):
        result = self.interrupt(self.staged(), "echo: go", signal.SIGINT)
        self.assertEqual(self.answers(result, 4), ["echo: go", "INTERRUPTED"])
        self.assertNotIn("caught", result.stderr)
        result = self.script(self.staged(), "--budget-tokens=5")
        self.assertEqual((self.answers(result, 1), result.codes("critical")), (["BUDGET_EXCEEDED"],) * 2)
        self.assertNotIn("caught", result.stderr)

    def test_a_detached_script_goes_through_its_stages(self):
        gate = self.provider.gate()
        self.provider.script(gate.hold(submit("first")))
        self.assertEqual(self.script(self.staged(), "--detach", "--batch=b").json["state"], "running")
        gate.open()
        result = self.batchcode("batch", "wait", "b", "--json")
        self.assertEqual(self.answers(result), ["first", "echo: first", "echo: echo: first"])

    def test_an_error_after_a_stage_keeps_its_answers(self):
        path = self.python("batch.open_tab(name='t', prompt='a')", "batch.run()", "print('noise')", "1 / 0")
        result = self.batchcode("script", path, "--jsonl")
        self.assert_failed(result, "SCRIPT_ERROR", 1)
        self.assertEqual(json.loads(result.stdout.splitlines()[0])["answer"], "echo: a")
        self.assertNotIn("noise", result.stdout)

    def test_a_later_stage_is_asked_again_when_the_one_before_has_changed(self):
        path = self.python(
            "batch.open_tab(name='t', prompt=batch.args()[0]); batch.run()",
            "batch.open_tab(name='t', prompt='shorter')",
        )
        self.answers(self.script(path, "--batch=b", "--", "old"))
        self.answers(self.script(path, "--batch=b", "--redo-changed", "--", "new"))
        self.assertEqual(self.context_of("shorter"), ["new", "shorter"])

    def test_a_failed_prompt_is_retried_though_a_later_stage_deleted_its_session(self):
        path = self.python(
            "batch.open_tab(name='t', prompt='a'); batch.run()",
            "batch.open_tab(name='t', prompt='b', mode='delete')",
        )
        self.provider.script_for("a", http_error(400))
        self.answers(self.script(path, "--batch=b"), 1)
        self.assertEqual(self.answers(self.script(path, "--batch=b")), ["echo: a", "echo: b"])
        self.assertEqual(self.home.session("t").values("user_content"), ["b"])

    def test_a_detached_script_that_fails_says_so_to_whoever_waits(self):
        path = self.python("batch.open_tab(name='t', prompt='a')", "batch.run()", "1 / 0")
        self.script(path, "--detach", "--batch=b")
        self.assert_failed(self.batchcode("batch", "wait", "b"), "SCRIPT_ERROR", 1)
