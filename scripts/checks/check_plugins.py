#!/usr/bin/env python3
"""Installs batchcode and the example plugins with pip into a clean venv, and uses them. It starts no VM."""

import json
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import REPO, CliTestCase, call

# The package's own classes take the plugin's options, and its methods have the arguments that the plugin passes.
BOXLITE_CALLS = """
import inspect, boxlite
from batchcode_boxlite_sandbox.in_vm import options_for
for network, mode in ((False, "disabled"), (True, "enabled")):
    options = options_for({"readable": ["/usr"], "writable": ["/tmp"], "network": network, "image": "a:b"})
    assert (options.image, options.network.outbound.mode) == ("a:b", mode)
assert options_for({"readable": [], "writable": [], "network": False, "image": "/usr"}).rootfs_path == "/usr"
assert boxlite.Options(home_dir="/nowhere").home_dir == "/nowhere"
inspect.signature(boxlite.Boxlite.create).bind("runtime", options)
inspect.signature(boxlite.Box.exec).bind("box", "sh", ["-c"], env=[("A", "b")], cwd="/")
assert all(hasattr(boxlite.Execution, name) for name in ("stdout", "stderr", "wait"))
assert hasattr(boxlite.ExecStdout, "__anext__") and hasattr(boxlite.Box, "__aenter__")
print("boxlite", boxlite.__version__)
"""


class Installed(CliTestCase):
    def test_the_examples_give_their_parts(self):
        source, python = self.root / "source", self.root / "venv/bin/python"
        shutil.copytree(
            REPO, source, ignore=shutil.ignore_patterns(".git", "session", "state", "sub_workspace")
        )
        subprocess.run([sys.executable, "-m", "venv", self.root / "venv"], check=True)
        packages = source, *source.glob("scripts/plugins/*")
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages], check=True
        )
        shutil.rmtree(source)
        del self.env["PYTHONPATH"]
        installed = {"command": (self.root / "venv/bin/batchcode",)}
        text = self.write("inbox/a.txt", "to be or not to be")

        listed = self.ok("plugins", "--json", **installed).json
        (told,) = self.feedback([call("count_words", path=str(text))], "--tools=+count_words", **installed)
        for prompt in ("Staging uses port 8443", "Which port has staging?"):
            self.ok("task", f"--content={prompt}", "--memory=ops", "--memory-backend=sqlite", **installed)

        self.assertEqual([(each["origin"], each["problem"]) for each in listed], [("installed", None)] * 4)
        self.assertEqual(told["words"], 6)
        self.assertIn("8443", self.provider.requests[-1].conversation.prompts[0])
        self.ok("plugins", "boxlite_sandbox", **installed)
        print(json.dumps(told), self.ok("-c", BOXLITE_CALLS, command=(python,)).stdout)


if __name__ == "__main__":
    unittest.main()
