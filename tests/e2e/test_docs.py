"""The examples of the README, the manual and every --help still work, and the links lead somewhere.

A ```sh fence that has a batchcode command is run: a page's fences in order, in one shell that stops at the first
failure. A ```sh norun fence is only checked against the parser.
"""

import json
import re
import shlex
import shutil
import sys
import unittest
from pathlib import Path
from urllib.parse import unquote

from support import REPO, CliTestCase, LoopbackServer, echo, http_error, say, submit

from batchcode.cli import main
from batchcode.cli.parser import Command, Group, Parser
from batchcode.failure import Failure

PAGES = [REPO / name for name in ("README.md", "CONFIG.md", "CONTEXT.md")]
PAGES += sorted((REPO / "batchcode" / "manual").glob("*.md"))
FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^ *\2$", re.MULTILINE | re.DOTALL)
HEREDOC = re.compile(r"(?<!<)<<-? *['\"]?(\w+)['\"]?([^\n]*)\n.*?^\s*\1$", re.MULTILINE | re.DOTALL)
LAUNCHERS = {"do", "then", "else", "if", "while", "until", "!", "{", "time", "exec", "nohup", "srun", "env"}
# Every Python of an example loads this. A proxy alone would miss DNS lookups, and other ports of this machine.
GUARD = """
import os, sys
def guard(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1", "localhost", b"localhost"):
        target = args[0]
    elif event == "socket.connect" and str(args[1][1]) not in os.environ["OWN_PORTS"].split():
        target = args[1]
    else:
        return
    with open(os.environ["STRAYS"], "a") as file:
        print(event, target, file=file)
    raise ConnectionRefusedError(111, "outside the test")
sys.addaudithook(guard)
"""
LAUNCH = "import sitecustomize; from batchcode.cli.main import run; run()"


def fences(text):
    """Each fence's label, the number of its first line, and its code."""
    for found in FENCE.finditer(text):
        code = re.sub(rf"(?m)^{found[1]}", "", found[4])
        yield found[3].strip(), text.count("\n", 0, found.start(4)) + 1, code


def commands_in(code):
    """The arguments of each batchcode command in a piece of shell. A variable or a substitution counts as 1."""
    code = HEREDOC.sub(r"\2", code).replace("\\\n", " ")
    lexer = shlex.shlex(code.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if not re.fullmatch(r"[();|&]+", word):
            for inner in re.findall(r"\$\((batchcode .*)\)", word):
                yield from commands_in(inner)
            words.append(re.sub(r"\$(\w+|\{.*?\}|\(.*\))", "1", word))
            continue
        while words and (words[0] in LAUNCHERS or re.match(r"\w+=", words[0])):
            del words[0]
        words = words[2:] if words[:2] == ["python3", "-m"] else words
        if words[:1] == ["batchcode"]:
            end = next((at for at, each in enumerate(words) if re.fullmatch("[<>&]+", each)), len(words))
            yield words[1 : end - (end < len(words) and words[end - 1] == "2")]
        words = []


def parse(words):
    node = Group("", "", {name: main.load(name) for name in main.COMMANDS if words[:1] == [name]})
    while isinstance(node, Group):
        if words[:1] in (["--help"], ["--version"]):
            return
        if words and words[0] in node.members:
            node, words = node.members[words[0]], words[1:]
        elif not (node := node.default):
            raise Failure("INVALID_ARGUMENT", f"No command {words[:1]}.")
    Parser("batchcode", node).parse([word for word in words if word != "--help"])


def script_of(text):
    """The fences to run, each on the lines that it has in the page, so that bash names the page's lines."""
    script = "set -eo pipefail; trap 'echo \"line $LINENO failed: $BASH_COMMAND\" >&2' ERR\n"
    for label, line, code in fences(text):
        if label == "sh" and list(commands_in(code)):
            script += "\n" * (line - 1 - script.count("\n")) + code
    return script


def anchors(page):
    headings = re.findall(r"(?m)^#+ +(.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def every_node(path, node):
    yield path, node
    for name, member in node.members.items() if isinstance(node, Group) else ():
        yield from every_node([*path, name], member)


def value_of(schema):
    """One that fits, for schemas as plain as those of examples."""
    if "enum" in schema:
        return schema["enum"][0]
    if isinstance(schema["type"], list):
        return None
    if schema["type"] == "object":
        return {name: value_of(part) for name, part in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [value_of(schema["items"])] * schema.get("minItems", 1)
    return {"string": "text", "boolean": True, "null": None}.get(schema["type"], schema.get("minimum", 1))


def model(request):
    conversation = request.conversation
    if conversation.output:
        return say(json.dumps(value_of(conversation.output)))
    if "submit_answer" not in conversation.tools:
        label = re.search(r'{"label":"\w+"', conversation.system)
        return say(f"{label[0]}}}" if label else "Text")
    schema = request.conversation.tools.get("submit_answer", {}).get("properties", {}).get("answer", {})
    is_text = schema.get("type", "string") == "string" and "enum" not in schema
    return echo(request) if is_text or request.conversation.submitted else submit(value_of(schema))


class RefusingProxy(LoopbackServer):
    def choose(self, request):
        return http_error(403, "Examples stay on loopback.")


class AnyKey:
    def __contains__(self, key):
        return True


class RunningExamples(CliTestCase):
    def setUp(self):
        super().setUp()
        self.provider.default = model
        self.provider.keys = self.tavily.keys = AnyKey()  # examples set keys of their own
        keyless = {**self.home.profile("tavily", "websearch"), "api_key": "", "auth": "none"}
        self.home.write_profile("tavily-keyless", keyless, "websearch")
        self.proxy = self.serve(RefusingProxy())
        self.write("site/sitecustomize.py", GUARD)
        shim = f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-c", LAUNCH])} "$@"\n'
        self.write("bin/batchcode", shim).chmod(0o755)
        self.env.update(
            PATH=f"{self.root}/bin:{self.env['PATH']}",
            PYTHONPATH=f"{self.root}/site:{REPO}",
            OWN_PORTS=f"{self.provider.port} {self.tavily.port} {self.proxy.port}",
            **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), self.proxy.origin),
        )

    def start_page(self, name, text):
        folder = self.root / "pages" / name
        shutil.copytree(self.home.path, folder / "home")
        for part in ("cwd", "user", "inbox"):
            (folder / part).mkdir()
        (folder / "cwd" / "scripts").symlink_to(REPO / "scripts")
        script, strays = self.write(folder / "page.sh", script_of(text)), self.write(folder / "strays", "")
        env = {"BATCHCODE_HOME": f"{folder}/home", "HOME": f"{folder}/user", "STRAYS": str(strays)}
        return self.start(script, command=("bash",), env=env, cwd=folder / "cwd"), strays

    def test_every_page_runs_from_top_to_bottom_on_loopback(self):
        for page in PAGES:
            with self.subTest(page.name):
                running, strays = self.start_page(page.name, page.read_text(encoding="utf-8"))
                result = running.finish()
                self.assertEqual(result.returncode, 0, result)
                self.assertEqual(strays.read_text(), "")
        self.assertEqual(self.proxy.requests, [])
        self.assertTrue(self.provider.requests)

    def test_the_example_of_a_new_way_in_streams_and_answers(self):
        page = (REPO / "batchcode" / "manual" / "development.md").read_text(encoding="utf-8")
        (code,) = (code for label, _, code in fences(page) if label == "python")
        self.provider.default = say("Seven")

        printed = self.ok(code, command=(sys.executable, "-S", "-c")).stdout

        self.assertRegex(printed, r"(?s)TextArrived\(.*TaskEnded\(.*\nSeven\n$")

    def test_a_broken_example_and_a_stray_lookup_would_be_noticed(self):
        text = """# Page
```sh norun
batchcode never
```
```sh
python3 -c 'import sys; sys.audit("socket.getaddrinfo", "model.invalid")' 2>/dev/null || true
batchcode session show nobody | cat
true
```"""
        running, strays = self.start_page("broken", text)
        result = running.finish()
        self.assert_failed(result, "NOT_FOUND", 2)
        self.assertIn("line 7 failed", result.stderr)
        self.assertEqual(strays.read_text(), "socket.getaddrinfo model.invalid\n")


class WrittenExamples(unittest.TestCase):
    def test_commands_are_found_wherever_the_shell_would_run_them(self):
        code = """A=1 batchcode task \\\n --content='a; b' 2>&1 | cat  # batchcode no
id=$(batchcode x "$N" > out); eval "$(batchcode y)"; echo batchcode no
for n in 1; do python3 -m batchcode z <<'E' && batchcode w\nbatchcode it's not\nE\ndone"""
        self.assertEqual(
            list(commands_in(code)), [["task", "--content=a; b"], ["x", "1"], ["y"], ["z"], ["w"]]
        )
        for words in (["tusk"], ["session", "lost"], ["task", "--contents=x"], ["session", "show"]):
            self.assertRaises(Failure, parse, words)

    def test_the_parser_takes_every_command_in_a_shell_fence(self):
        for page in PAGES:
            for label, line, code in fences(page.read_text(encoding="utf-8")):
                if label.split()[:1] in (["sh"], ["bash"], ["shell"]):
                    with self.subTest(f"{page.name}:{line}"):
                        commands = list(commands_in(code))
                        self.assertTrue(
                            label in ("sh", "sh norun") or not commands, "label it sh or sh norun"
                        )
                        for words in commands:
                            parse(words)

    def test_each_help_leads_with_an_example_of_its_own_command(self):
        for name in main.COMMANDS:
            with self.subTest(name):
                for path, node in every_node([name], main.load(name)):
                    commands = list(commands_in(node.example))
                    self.assertIn(path, [words[: len(path)] for words in commands])
                    for words in commands:
                        parse(words)
                    if command := node if isinstance(node, Command) else node.default:
                        text = Parser("batchcode", command).format_help()
                        self.assertTrue(text.startswith("Example:\n"), path)
                        self.assertLess(text.count("\n"), 100, path)

    def test_local_links_lead_to_a_file_and_a_heading(self):
        broken = []
        for page in PAGES:
            prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
                path, _, anchor = unquote(link).partition("#")
                target = Path(page.parent, path) if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])
