"""--project, skills and `batchcode skills`."""

import re
import unittest

from support import CliTestCase, call, calls, submit
from support.worktrees import SANDBOXES, needs_a_sandbox, run

from batchcode.tools.project import frontmatter


def skill(name, description="Does it.", body="BODY"):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def load(name, **more):
    return call("skill_read", name=name, **more)


class ProjectCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.write("repo/.git/HEAD", "")
        self.repo, self.workdir = self.root / "repo", f"--workdir={self.root}/repo"

    def asked(self, prompt):
        return self.provider.requests_for(prompt)[0].conversation


class Instructions(ProjectCase):
    def test_they_come_from_the_top_down_to_the_match_and_only_under_the_flag(self):
        files = {
            "AGENTS.md": "ABOVE",
            "repo/AGENTS.md": "TOP",
            "repo/CLAUDE.md": "DISPLACED",
            "repo/a/AGENTS.md": " \n",
            "repo/a/CLAUDE.md": "MIDDLE\r\n".encode("utf-16"),
            "repo/a/b/AGENTS.md": "DISPLACED",
            "repo/a/b/AGENTS.override.md": "DEEP",
            "repo/a/c/AGENTS.md": "OTHER",
            "repo/.agents/skills/own/SKILL.md": skill("own", "LISTED"),
        }
        for name, text in files.items():
            self.write(name, text)
        flags = "task", f"--workdir={self.repo}/a", f"--each={self.repo}/a/b"

        self.ok(*flags, "--content=with", "--project")
        self.ok(*flags, "--content=without")

        self.assertEqual(
            re.findall("[A-Z]{3,}(?![A-Z.])", self.asked("with").system), ["LISTED", "TOP", "MIDDLE", "DEEP"]
        )
        self.assertNotRegex(self.asked("without").system, "[A-Z]{3,}")
        self.assertNotIn("skill_read", self.asked("without").tools)

    def test_a_checkout_cannot_link_to_other_files_and_what_is_cut_or_unreadable_is_reported(self):
        self.write("repo/.env", "SECRET")
        self.write("other/skill/SKILL.md", skill("skill", "SECRET"))
        self.write("repo/long/AGENTS.md", "é" * 20_000)
        self.write("repo/legacy/AGENTS.md", b"caf\xe9 au lait")
        links = {"out/AGENTS.md": self.write("notes.md", "SECRET"), "env/AGENTS.md": "../.env"}
        links |= {"out/.claude/skills": self.root / "other", "long/.agents/skills/top": self.repo}
        self.write("repo/SKILL.md", skill("top", "SECRET"))
        for name, target in links.items():
            (self.repo / name).parent.mkdir(parents=True, exist_ok=True)
            (self.repo / name).symlink_to(target)
        settings = {name: {"workdir": str(self.repo / name)} for name in ("out", "env", "long", "legacy")}

        result = self.run_scripts(dict.fromkeys((*settings, "nowhere"), ()), "--project", settings=settings)

        codes = {"env": "UNSUPPORTED_FILE", "legacy": "UNSUPPORTED_FILE", "nowhere": "INVALID_CONFIG"}
        self.assert_outcomes(result, {"out": None, "long": None, **codes})
        warned = {name: [each["code"] for each in result.tasks[name]["warnings"]] for name in ("out", "long")}
        self.assertEqual(
            warned,
            {"out": ["PROJECT_FILE_SKIPPED", "SKILL_SKIPPED"], "long": ["INSTRUCTIONS_CUT", "SKILL_SKIPPED"]},
        )
        self.assertNotIn("SECRET", self.asked("out").system)
        self.assertEqual(self.asked("long").system.count("é"), 16 << 10)


class Skills(ProjectCase):
    def test_the_homes_go_to_any_agent_with_tools_and_a_projects_prevails(self):
        self.write("home/skills/pdf/SKILL.md", skill("pdf", "The home's"))
        self.write("home/skills/clone/skills/odd/SKILL.md", skill("Odd_Name", "Use when: needed"))
        self.write("home/skills/bare/SKILL.md", "# No frontmatter")
        self.write("repo/.agents/skills/pdf/SKILL.md", skill("pdf", "The project's"))
        (self.repo / ".claude").symlink_to(".agents")
        settings = {
            "project": {"project": True},
            "toolless": {"tools": "none"},
            "denied": {"deny_read_paths": ["skills"]},
        }

        self.run_scripts(dict.fromkeys(("plain", *settings), ()), self.workdir, settings=settings)
        listed = self.ok("skills", self.workdir, "--json").json

        self.assertTrue(
            self.asked("plain").system.endswith("\n- Odd_Name: Use when: needed\n- pdf: The home's")
        )
        self.assertTrue(self.asked("project").system.endswith("\n- pdf: The project's"))
        self.assertNotRegex(
            self.asked("toolless").system + self.asked("plain").system[-60:], "skill_read|BODY"
        )
        self.assertNotIn("skill_read", self.asked("denied").tools)
        rows = [(each["name"], each["origin"], each["usable"], len(each["problems"])) for each in listed]
        expected = [("Odd_Name", "home", True, 2), ("bare", "home", False, 1), ("pdf", "project", True, 0)]
        self.assertEqual(rows, [*expected, ("pdf", "home", False, 1)])

    def test_its_text_and_files_are_read_on_demand_and_no_agent_changes_the_homes(self):
        folder = self.write("home/skills/a/SKILL.md", skill("a", body="x" * 700 + "END")).parent
        self.write(folder / "docs/more.md", "MORE")
        self.write(folder / ".env", "SECRET")
        (folder / "key").symlink_to("../../model/mock.txt")
        made = [load("a"), load("a", offset=600), load("a", path="docs/more.md"), load("b")]
        made += (load("a", path=path) for path in (".env", "key", "../../model/mock.txt"))
        places = (folder / "SKILL.md", folder / "../new/SKILL.md", self.home.path / "plugins/new/a.py")
        made += (call("write_file", path=str(path), content="") for path in places)

        first, rest, more, *refused = self.feedback(
            made, "--max-tool-result-chars=600", f'--write-roots=["{self.root}"]'
        )

        self.assertEqual((first["truncated"], first["next_offset"]), (True, len(first["content"])))
        self.assertEqual(
            (first["files"], rest["content"][-3:], more["content"]), (["docs/more.md"], "END", "MORE")
        )
        self.assertEqual(
            [each["error"] for each in refused], ["NOT_FOUND", *["READ_DENIED"] * 3, *["WRITE_DENIED"] * 3]
        )

    @needs_a_sandbox
    def test_a_command_runs_a_skills_script_and_cannot_change_it(self):
        self.write("elsewhere/a/SKILL.md", skill("a"))
        self.write("repo/.claude/skills/b/SKILL.md", skill("b"))
        folders = self.root / "elsewhere/a", self.repo / ".claude/skills/b"
        for folder in folders:
            self.write(folder / "run.sh", "echo ran")
            self.write(folder / ".env", "SECRET")
        (self.home.path / "skills").mkdir()
        (self.home.path / "skills/a").symlink_to(folders[0])
        made = [
            run(f"exec 2>&-; cd {folder}; sh run.sh; cat .env; echo >run.sh || echo closed")
            for folder in folders
        ]
        for sandbox in SANDBOXES:
            flags = "--tools=+exec_command", f"--sandbox={sandbox}", f'--write-roots=["{folders[0]}"]'
            told = self.feedback(made, self.workdir, "--project", *flags)
            self.assertEqual([each["output"] for each in told], ["ran\nclosed\n"] * 2, sandbox)

    def test_what_was_loaded_outlasts_every_stage_of_compaction_and_the_run(self):
        self.write("home/skills/a/SKILL.md", skill("a", body="RULE " * 100))
        self.write("home/skills/a/more.md", "MORE " * 100)
        steps = [calls(load("a"), load("a", path="more.md"))]
        steps += (calls(call("list_directory", path=str(number)), text="word " * 400) for number in range(30))
        self.provider.script_for("go", *steps, submit("done"))
        self.ok("task", "--name=s", "--content=go", "--context-limit=3000")

        self.ok("task", "s", "--content=again")

        asked = [each.conversation for each in self.provider.requests if each.conversation.tools][1:]
        texts = ["".join(turn.text or "" for turn in each.turns) for each in asked]
        self.assertIn("[Summary of the conversation", texts[-1])
        self.assertTrue(all("RULE " * 99 in text and "MORE " * 99 in text for text in texts))


class Frontmatter(unittest.TestCase):
    def test_a_description_is_read_however_yaml_lets_it_be_written(self):
        forms = [
            "It's a: b",
            "It's a: b # why",
            "It's\n  a: b",
            '"It\'s\\u0020a:\\nb"',
            "'It''s a: b'",
            ">-\n  It's\n\n  a: b\n",
            "| # why\n  It's a: b",
        ]
        for form in forms:
            fields, body = frontmatter.split(
                f"---\ndescription: {form}\nmetadata:\n  name: x\n---\n\nText\n---\n"
            )
            self.assertEqual(
                (fields["description"], "name" in fields, body), ("It's a: b", False, "Text\n---"), form
            )
        self.assertEqual(frontmatter.split("---\nname: a\n"), (None, "---\nname: a\n"))
