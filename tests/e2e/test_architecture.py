"""The package's rooms import only downwards, and only the standard library."""

import ast
import re
import sys
import unittest

from support import REPO

PACKAGE = REPO / "batchcode"
ROWS = (
    ("__init__", "__main__"),
    ("cli",),
    ("chat", "gateway", "serve", "evals", "maintenance"),
    ("scripting",),
    ("api",),
    ("bulk", "channels"),
    ("runner",),
    ("agent",),
    ("tasks",),
    ("providers", "tools", "store", "memory"),
    ("context", "schema", "documents", "plugins"),
    ("net", "settings"),
    ("home", "files", "deadline"),
    ("codec",),
    ("failure",),
)
DEPTH = {room: depth for depth, rooms in enumerate(ROWS) for room in rooms}
NEVER = (  # rooms, and what their source may not hold
    (DEPTH.keys() - {"cli"}, r"signal\.signal\("),
    ({room for room in DEPTH if DEPTH[room] >= DEPTH["api"]} - {"tools"}, r"\bprint\(|sys\.std(out|err)"),
    ({"bulk"}, r"batchcode\.(providers|net|agent)\b"),
    ({"channels"}, r"batchcode\.(providers|agent)\b"),
    ({"agent"}, r"batchcode\.store\.batches\b"),
    (
        {"tasks", "context"},
        r"\bopen\(|import (os|socket|subprocess)\b|batchcode(\.| import .*)(files|home|net)\b",
    ),
)


def statements(node):
    """As ast.walk, without the expressions, which are most of a tree and hold no import."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from statements(child)


def imports(path):
    """The dotted name of everything that a module imports, also inside functions, split into parts."""
    for node in statements(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(REPO).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*base, *module, alias.name] for alias in node.names)


def room_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


class Architecture(unittest.TestCase):
    def setUp(self):
        self.modules = sorted(PACKAGE.rglob("*.py"))
        self.assertIn(PACKAGE / "failure.py", self.modules)

    def test_every_module_lives_in_a_room(self):
        self.assertLessEqual(set(map(room_of, self.modules)), set(DEPTH))

    def test_imports_point_down_the_table_only(self):
        upward = []
        for path in self.modules:
            for top, *rest in imports(path):
                if rest == ["__version__"]:
                    continue
                target = rest[0] if rest and rest[0] in DEPTH else "__init__"
                if top == "batchcode" and target != room_of(path) and DEPTH[target] <= DEPTH[room_of(path)]:
                    upward.append(f"{path.relative_to(REPO)} imports {'.'.join([top, *rest])}")
        self.assertEqual(upward, [])

    def test_every_way_in_goes_through_the_api(self):
        ways_in = [path for path in self.modules if DEPTH[room_of(path)] < DEPTH["api"]]
        self.assertIn(PACKAGE / "serve" / "service.py", ways_in)
        inside = (["batchcode", "runner"], ["batchcode", "agent"])
        self.assertEqual(
            [path for path in ways_in if any(parts[:2] in inside for parts in imports(path))], []
        )

    def test_no_way_in_reaches_the_engine_through_a_name_that_the_api_imports(self):
        for path in (path for path in self.modules if DEPTH[room_of(path)] < DEPTH["api"]):
            self.assertNotRegex(path.read_text(encoding="utf-8"), r"batchcode\.(runner|agent)\b", path)
            for *module, name in (parts for parts in imports(path) if parts[:2] == ["batchcode", "api"]):
                source = REPO.joinpath(*module).with_suffix(".py")
                used = imports(source) if source.exists() else ()
                self.assertNotIn(name, {parts[-1] for parts in used if {"runner", "agent"} & {*parts}}, path)

    def test_no_room_does_what_it_never_may(self):
        found = [
            f"{path.relative_to(PACKAGE)}: {match[0]}"
            for rooms, pattern in NEVER
            for path in self.modules
            if room_of(path) in rooms and (match := re.search(pattern, path.read_text(encoding="utf-8")))
        ]
        self.assertEqual(found, [])

    def test_no_simple_queue_is_read_with_a_timeout(self):
        """Before Python 3.13 such a wait never ends if its time is up just as it begins. A Queue's does."""
        found = [
            f"{path.relative_to(PACKAGE)}: {name}"
            for path, text in ((path, path.read_text(encoding="utf-8")) for path in self.modules)
            for name in re.findall(r"(\w+)(?::.*)? = (?:queue\.)?SimpleQueue\b", text)
            if re.search(rf"\b{name}\.get\([^)]", text)
        ]
        self.assertEqual(found, [])

    def test_every_module_and_public_class_opens_with_a_sentence(self):
        lacking = []
        for path in self.modules:
            tree = ast.parse(path.read_bytes())
            classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name[0] != "_"]
            for node in (tree, *classes):
                opening = (ast.get_docstring(node) or "").partition("\n\n")[0]
                if len(opening.split()) < 4 or not opening.endswith("."):
                    lacking.append(f"{path.relative_to(PACKAGE)} {getattr(node, 'name', '')}")
        self.assertEqual(lacking, [])

    def test_the_package_and_its_tests_need_only_the_standard_library(self):
        tests = sorted((REPO / "tests").rglob("*.py"))
        ours = {"batchcode", "support", "tests"}
        for paths, allowed in ((self.modules, {"batchcode"}), (tests, ours)):
            imported = {parts[0] for path in paths for parts in imports(path)}
            self.assertEqual(imported - sys.stdlib_module_names - allowed, set())
