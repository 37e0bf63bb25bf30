"""Plugins: finding them, loading them only when named, and the three examples."""

import json
import shutil
import unittest

from support import MODEL_KEY, REPO, CliTestCase, call, calls
from support.sandboxes import missing
from support.worktrees import run

TOOL = """from batchcode.plugins import Tool
TOOL = Tool("Does it.", {"type": "object"}, lambda arguments, context: eval(arguments["code"]))
"""
SANDBOX = """def confine(command):
    mounts = [word for path in command.writable for word in ("--bind", path, path)]
    variables = map("=".join, command.environment.items())
    inside = "--chdir", command.folder, "env", "-i", *variables, *command.argv
    return ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", *mounts, *inside]
"""


class PluginCase(CliTestCase):
    def plugin(self, folder, source="", **manifest):
        self.write(f"{folder}/batchcode-plugin.json", json.dumps({"format": 1, **manifest}))
        self.write(f"{folder}/part.py", f"open({str(self.root / 'imported')!r}, 'a').write('x')\n{source}")

    def install(self, site, name, **manifest):
        self.plugin(f"{site}/{name}", TOOL, **manifest)
        self.write(f"{site}/{name}/__init__.py", "from . import part")
        self.write(f"{site}/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        self.write(f"{site}/{name}-1.dist-info/entry_points.txt", f"[batchcode.plugins]\n{name} = {name}\n")

    def example(self, name):
        shutil.copytree(REPO / "scripts/plugins" / name, self.home.path / "plugins" / name)


class Finding(PluginCase):
    def test_they_come_from_the_home_and_installed_packages_and_load_only_when_named(self):
        self.plugin("home/plugins/own", TOOL, tools={"own_tool": "part:TOOL"}, version="2")
        self.install("site", "installed", tools={"installed_tool": "part:TOOL"})
        self.install("cwd", "planted", tools={"planted_tool": "part:TOOL"})
        self.plugin("cwd/plugins/planted", TOOL, tools={"planted_tool": "part:TOOL"})
        self.env["PYTHONPATH"] += f":{self.root}/site:."

        listed = self.ok("plugins", "--json").json
        self.ok("task", "--content=Hello", "--workdir=.", "--project")
        planted = self.batchcode("task", "--content=Hello", "--workdir=.", "--tools=+planted_tool")
        self.assertFalse((self.root / "imported").exists())
        told = self.feedback([call("installed_tool", code="{'n': 1}")], "--tools=+installed_tool")

        rows = [
            (each["name"], each["version"], each["origin"], each["tools"], each["problem"]) for each in listed
        ]
        self.assertEqual(
            rows,
            [
                ("own", "2", "home", ["own_tool"], None),
                ("installed", None, "installed", ["installed_tool"], None),
            ],
        )
        self.assert_failed(planted, "TOOL_UNAVAILABLE", 2)
        self.assertEqual((told, (self.root / "imported").read_text()), ([{"n": 1}], "x"))

    def test_a_broken_one_is_listed_with_its_cause_and_fails_only_the_tasks_that_name_it(self):
        parts = {
            "tools": {"exits": "part:TOOL"},
            "sandboxes": {"box": "part:A"},
            "memory_backends": {"db": "part:B"},
        }
        self.plugin("home/plugins/exits", "raise SystemExit('no driver')", **parts)
        self.plugin("home/plugins/garbled", "def (", tools={"garbled": "part:TOOL"})
        self.plugin("home/plugins/shadows", TOOL, tools={"read_file": "part:TOOL"})
        self.plugin("home/plugins/untyped", "TOOL = print", tools={"untyped": "part:TOOL"})
        waits = TOOL + "async def run(*_): ...\nTOOL = TOOL._replace(run=run)"
        self.plugin("home/plugins/waits", waits, tools={"waits": "part:TOOL"})
        self.write("home/plugins/unparsed/batchcode-plugin.json", "{")
        settings = {
            name: {"tools": f"+{name}"} for name in ("exits", "garbled", "untyped", "waits", "unparsed")
        }
        settings |= {
            "box": {"sandbox": "box"},
            "db": {"memory": "m", "memory_backend": "db"},
            "typo": {"sandbox": "bxo"},
        }

        result = self.run_scripts(dict.fromkeys((*settings, "plain"), ()), settings=settings)
        problems = {each["name"]: each["problem"] for each in self.ok("plugins", "--json").json}

        others = {"unparsed": "TOOL_UNAVAILABLE", "typo": "INVALID_CONFIG", "plain": None}
        self.assert_outcomes(result, dict.fromkeys(settings, "PLUGIN_BROKEN") | others)
        self.assertIn("SystemExit: no driver (part.py, line 2)", result.tasks["exits"]["error"]["message"])
        self.assertEqual({each.conversation.prompt for each in self.provider.requests}, {"plain"})
        for name, cause in {
            "garbled": "SyntaxError",
            "shadows": "built in",
            "unparsed": "not valid JSON",
        }.items():
            self.assertIn(cause, problems[name])
        self.assert_failed(self.batchcode("plugins", "exits"), "PLUGIN_BROKEN", 2)
        self.assert_refused("INVALID_CONFIG", "gconf", "set", "mock", "--sandbox=bwarp")


class Parts(PluginCase):
    def test_a_tool_keeps_to_the_agents_paths_and_its_errors_end_only_its_call(self):
        self.example("word_count")
        self.plugin("home/plugins/own", TOOL, tools={"own": "part:TOOL"})
        paths = self.write("inbox/a.txt", "to be or not to be"), self.home.path / "model/mock.txt", 7
        made = [call("count_words", path=path if path == 7 else str(path)) for path in paths]
        codes = (
            "(_ for _ in ()).throw(BaseException)",
            "{'a': {1}}",
            f"{MODEL_KEY[::-1]!r}[::-1]",
            "context.write('a.bin', b'1')",
        )
        made += (call("own", code=code) for code in codes)

        counted, *told, key, saved = self.feedback(made, "--tools=count_words,own")

        self.assertEqual(
            [each["error"] for each in told], ["READ_DENIED", "INVALID_ARGUMENT", *["PLUGIN_FAILED"] * 2]
        )
        self.assertEqual((counted["words"], key), (6, {"result": "[key]"}))
        self.assertEqual((self.root / saved["result"]).read_bytes(), b"1")
        (unasked,) = self.feedback(made[:1], "--tools=count_words", "--confirm=count_words")
        self.assertEqual(unasked["error"], "NOT_CONFIRMED")

    def test_a_memory_backend_keeps_and_finds_the_notes(self):
        self.example("sqlite_memory")
        flags = "--memory=ops", "--memory-backend=sqlite"
        self.ok("task", "--content=Staging uses port 8443", *flags)

        self.ok("task", "--content=Which port has staging?", *flags)

        self.assertIn("echo: Staging uses port 8443", self.provider.requests[-1].conversation.prompts[0])
        self.assertFalse((self.home.path / "state/memory").exists())

    @unittest.skipIf(missing("bwrap"), "needs bwrap")
    def test_a_sandbox_runs_the_commands_and_the_check(self):
        self.plugin("home/plugins/own", SANDBOX, sandboxes={"own": "part:confine"})
        command = f"echo a >a; echo b 2>&- >{self.inbox}/b || cat a; exit 3"

        self.provider.script(calls(run(command)))

        self.ok("task", "--content=Go", "--tools=exec_command", "--sandbox=own", "--check=test -f a")

        (told,) = self.provider.requests[-1].conversation.results
        self.assertEqual((told["exit_code"], told["output"]), (3, "a\n"))

    def test_boxlite_fails_closed_without_its_package_or_kvm(self):
        self.example("boxlite_sandbox")
        flags = "task", "--content=Go", "--tools=+exec_command", "--sandbox=boxlite"
        no_package = self.batchcode(*flags)
        source = self.home.path / "plugins/boxlite_sandbox/sandbox.py"
        source.write_text(source.read_text().replace("/dev/kvm", str(self.root / "kvm")))
        self.write("site/boxlite.py", "")

        no_kvm = self.batchcode(*flags, env={"PYTHONPATH": f"{REPO}:{self.root}/site"})

        self.assertIn("pip install boxlite", no_package.diagnostic("SANDBOX_UNAVAILABLE"))
        self.assertIn("It needs KVM", no_kvm.diagnostic("SANDBOX_UNAVAILABLE"))
        self.assertEqual(self.provider.requests, [])
