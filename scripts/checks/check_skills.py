#!/usr/bin/env python3
"""Loads every skill of some public collections, and has a scripted agent read each to its end.

Usage: python3 scripts/checks/check_skills.py FOLDER…, with clones such as anthropics/skills and openai/skills.
"""

import json
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import CliTestCase, call, calls, submit


def model(request):
    name, pages = request.conversation.prompt, request.conversation.results
    if not pages or pages[-1]["truncated"]:
        return calls(call("skill_read", name=name, offset=pages[-1]["next_offset"] if pages else 0))
    return submit("".join(page["content"] for page in pages))


class Collections(CliTestCase):
    def test_each_skill_is_listed_and_read_whole(self):
        self.provider.default = model
        for folder in FOLDERS:
            shutil.rmtree(skills := self.home.path / "skills", ignore_errors=True)
            shutil.copytree(folder, skills / "clone", ignore=shutil.ignore_patterns(".git"))
            listed = self.ok("skills", "--json").json
            self.assertEqual(
                {each["folder"] for each in listed}, {str(it.parent) for it in skills.rglob("SKILL.md")}
            )

            result = self.batch([{"content": each["name"]} for each in listed], "--stop-on-submit")

            system = self.provider.requests[-1].conversation.system
            for skill, task in zip(listed, result.json["tasks"], strict=True):
                self.assertIn(f"- {skill['name']}: {skill['description']}", system)
                self.assertEqual(
                    task["answer"], Path(skill["folder"], "SKILL.md").read_text().split("---\n", 2)[2].strip()
                )
            flawed = {each["name"]: each["problems"] for each in listed if each["problems"]}
            print(f"{folder}: {len(listed)} skills; flaws: {json.dumps(flawed)}")


if __name__ == "__main__":
    FOLDERS, sys.argv[1:] = sys.argv[1:] or sys.exit(__doc__), []
    unittest.main()
