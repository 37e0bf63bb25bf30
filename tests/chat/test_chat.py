"""The chat, driven through a pseudo-terminal."""

import json
import re
import signal
import sys

from support import CliTestCase, Usage, call, calls, http_error, say, stall, submit

ESCAPE, ALT_ENTER, PAGE_UP, UP = "\x1b", "\x1b\r", "\x1b[5~", "\x1b[A"
IDLE = r"^─ [\w-]+ ─"  # the rule, when it names the session and nothing runs
COLOUR = r"\x1b\[(?:[0-9;]*;)?[34][0-7]m"


def parrot(request):
    conversation = request.conversation
    reply = submit if "submit_answer" in conversation.tools else say
    return reply(f"re: {conversation.prompt.rpartition('</file>')[2].strip()[-60:]}")


class ChatCase(CliTestCase):
    def chat(self, *args, **options):
        self.provider.default = parrot
        self.terminal, self.running = self.at_terminal("chat", *args, **options)
        self.terminal.expect(r"^\S+  ctx ")
        return self.terminal

    def say(self, text):
        self.terminal.enter(text, f"^re: .*{re.escape(text[-8:])}$", IDLE)

    def quit(self):
        self.terminal.type("\x04")
        self.terminal.wait_until(lambda: "1049" not in self.terminal.screen.modes, "the usual screen")
        self.assertEqual(self.running.finish().returncode, 0)
        self.terminal.read(0)

    @property
    def asked(self):
        return self.provider.requests[-1].conversation


class Conversing(ChatCase):
    def test_a_reply_is_laid_out_with_its_calls_folded_and_its_escape_codes_as_text(self):
        self.add_profile("priced", context_window=8000, price_input=100, price_output=100)
        self.write("cwd/a.md", "The needle")
        reply = "# Title\n- **one** `two`\n\n你好 \x1b]0;owned\x07\x1b[2J"
        self.provider.script(calls(call("read_file", path="a.md")), say(reply, usage=Usage(1500, 0, 100)))
        terminal = self.chat("--modelconf=priced", "--workdir=.", "--name=s")

        terminal.enter(
            "Read",
            r"^> Read\n\n▸ read_file a\.md\n\nTitle\n• one two\n\n你好 \\x1b\]0;owned\\x07\\x1b\[2J$",
            IDLE,
        )

        terminal.expect(r"^mock-model  ctx 1\.6k/8\.0k  cost 0\.1613$", without="needle")
        terminal.type("\x0f")
        terminal.expect("content: The needle")
        terminal.enter("/cost", r"1,510 tokens in \(4 cached\), 103 out\. Cost 0\.1613")
        self.assertNotIn("\x1b]", terminal.output)
        self.assertNotIn("cannot reply", self.asked.system)
        self.assertRegex(terminal.output, COLOUR)
        self.quit()
        self.assertIn("batchcode chat s", terminal.output)
        self.assertEqual(self.ok("ask", "-c", "--tools=none", "More").stdout, "re: More\n")

    def test_the_editor_takes_pastes_files_history_and_an_outside_editor(self):
        self.write("cwd/notes/two words.md", "The needle")
        editor = f"{sys.executable} -S -c \"import sys; open(sys.argv[1], 'a').write(' and more')\""
        terminal = self.chat(env={"EDITOR": editor, "LC_ALL": "C"}, size=(40, 12))

        terminal.type("\x1b[200~一\r/new\x1b[201~\nthird\x1b[D\x1b[D\x7f")
        terminal.expect(r"^> 一\n  /new\n  thrd$")
        self.assertEqual(self.provider.requests, [])
        terminal.enter("", "^thrd$", IDLE)
        terminal.type("See @no\t\t")
        terminal.expect('^> See @"notes/two words.md"$')
        terminal.enter("@gone.md", "^re: See", "@gone.md is no file", IDLE)
        self.assertIn("The needle", self.asked.prompt)
        terminal.type(f"{UP}{UP}\x07")
        terminal.expect("^  thrd and more$")
        terminal.enter("", "^thrd and more$", IDLE)
        self.assertEqual(self.asked.prompts[::2], ["一\n/new\nthrd", "一\n/new\nthrd and more"])

    def test_enter_steers_and_alt_enter_queues_a_follow_up(self):
        self.provider.script((gate := self.provider.gate()).hold(say("First")))
        terminal = self.chat()
        terminal.type("Go\r")
        gate.wait_for()

        # The last command waits for the rest.
        terminal.type(f"Later{ALT_ENTER}Sooner\r/cost\r/fork\r/sessions nobody\r")
        terminal.expect("^steer: Sooner\nnext: Later$", "/fork has to wait", "no session nobody")
        gate.open()

        terminal.expect("^» Sooner\n\nre: Sooner\n\n> Later\n\nre: Later$", IDLE)
        self.assertEqual(
            [each.conversation.prompt for each in self.provider.requests], ["Go", "Sooner", "Later"]
        )

    def test_escape_keeps_the_streamed_text_and_gives_back_what_was_not_read(self):
        self.provider.script(stall(say("abcdefghijkl"), after="ghi"))
        terminal = self.chat("--name=s")
        terminal.enter("Go", "^abcdef$")
        terminal.type(f"Later{ALT_ENTER}Sooner\r")
        terminal.expect("steer: Sooner")

        terminal.type(ESCAPE)

        terminal.expect("^abcdef\n\\(cut off", "^Stopped", "^> Sooner\n\n  Later$", IDLE)
        terminal.type("\x03")
        self.say("Anew")
        self.assertEqual(self.asked.prompts, ["Go", "Anew"])

    def test_a_turn_that_cannot_begin_or_fails_loses_no_text(self):
        self.write("cwd/bad.txt", b"caf\xe9")
        terminal = self.chat()

        terminal.enter("Read @bad.txt", "UNSUPPORTED_FILE", "^> Read @bad.txt\n.*ctx")
        self.provider.script(http_error(400, "No good."))
        terminal.enter("\x03Go", "API_HTTP_ERROR.*No good", IDLE)
        terminal.enter("/rerun", "^re: Go$", IDLE)
        terminal.type("A draft")
        terminal.expect("A draft")
        self.assertEqual(self.running.signal(signal.SIGTERM).returncode, 4)
        terminal.wait_until(lambda: "Not sent: A draft" in terminal.output, "the draft")

    def test_commands_fork_rerun_compact_and_switch_models_and_sessions(self):
        self.add_profile("other", model="other-model")
        terminal = self.chat("--name=first", "--model=own-model")
        self.say("One " * 500 + "end")
        self.say("Two")

        terminal.enter("/fork second", "^─ second ─", "^re: Two$")
        self.provider.script(say("Better"), say("A summary"))
        terminal.enter("/rerun", "^> Two\n\nBetter$", IDLE)
        terminal.enter("/compact", r"had about 5\d\d tokens, and now has", IDLE)
        terminal.enter("/model", "other +other-model")
        terminal.enter("oth", "^other-model  ctx")
        self.say("Three")
        self.assertEqual((self.asked.model, "A summary" in self.asked.prompts[0]), ("other-model", True))
        terminal.enter("/new\rFour", "^re: Four$", IDLE, without="Three")
        self.assertEqual((self.asked.model, self.asked.prompts), ("other-model", ["Four"]))
        terminal.enter("/sessions", r"first +completed +One One")
        terminal.enter("first", "^re: Two$", "^own-model  ctx")
        terminal.enter("/modle", "Did you mean /model")
        terminal.enter("/he\t", "^/batch FILE ARGS")

    def test_a_call_under_confirm_waits_for_a_typed_answer(self):
        write = calls(call("write_file", path="a.txt", content="new\n"))
        self.provider.script((gate := self.provider.gate()).hold(write), write, write, say("Over"))
        terminal = self.chat("--tools=write_file", "--confirm=write_file", "--name=s")
        terminal.type("Go\rA draft")
        terminal.expect("A draft")
        gate.open()

        terminal.expect(r"^Allow write_file\?$", r"^  \+new$", "first send or clear")
        terminal.type(" by me\x01y\x05")
        terminal.expect("^> yA draft by me$")
        terminal.enter("\x03\r/cost\rno wrong name", "This session", "NOT_CONFIRMED.*wrong name", r"^\?$")
        self.assertFalse(self.home.session("s").workspace.exists())
        terminal.enter("a", "^Over$", IDLE)
        self.assertEqual([each.get("bytes") for each in self.asked.results], [None, 4, 4])


class ManyAgents(ChatCase):
    def test_a_script_is_launched_and_its_agents_are_listed_steered_and_stopped(self):
        script = "def main(batch):\n    print('planned')\n    for name in batch.args():\n"
        self.write("cwd/my plan.py", script + "        batch.open_tab(name=name, prompt=name)\n")
        self.provider.script_for("steered", (gate := self.provider.gate()).hold(submit("stale")))
        self.provider.script_for("stuck", stall())
        terminal = self.chat()

        terminal.enter("/batch nothing.py", "NOT_FOUND")
        flags = "--batch=work --parallel=2 --stop-on-submit --task-timeout-seconds=60"
        terminal.enter(
            f"/batch @'my plan.py' {flags} steered stuck last",
            "^planned\nThe batch work is running",
            "tasks 0/3",
        )
        terminal.enter("/sessions", "steered +running +work\n +stuck +running +work\n +last +queued")
        terminal.enter("stuck", "^> stuck$", "running · Enter steers")
        terminal.type(ESCAPE)
        terminal.expect("^Stopped", "^─ stuck ─")
        terminal.enter("/sessions steered\rHurry\r/sessions nobody", "steer: Hurry", "no session nobody")
        gate.open()

        terminal.expect("^» Hurry\n\nre: Hurry$", "work has ended: 2 completed, 1 interrupted")
        self.assertEqual(
            self.batchcode("batch", "show", "work", "--json").tasks["steered"]["answer"], "re: Hurry"
        )

    def test_a_session_of_another_process_is_watched_and_then_continued(self):
        self.provider.script((gate := self.provider.gate()).hold(submit("42")))
        other = self.start(
            "task", f"--task={json.dumps({'name': 'a', 'content': 'Add'})}", "--stop-on-submit"
        )
        gate.wait_for()
        terminal = self.chat("a")
        terminal.expect("^> Add$", "running", "tasks 0/1")

        gate.open()
        other.finish()

        terminal.expect("^42$", IDLE, without="tasks")
        self.say("Double it")
        self.assertEqual(self.asked.prompts, ["Add", "Double it"])


class Terminals(ChatCase):
    def test_it_follows_a_resize_scrolls_back_and_has_no_colour_if_told(self):
        self.provider.script(say("\n".join(f"`line` {number} " + "x" * 50 for number in range(40))))
        terminal = self.chat(env={"NO_COLOR": "1"})
        terminal.enter("Go", "^line 39 x{50}$", IDLE)

        for size in ((3, 1), (40, 12)):
            terminal.resize(*size)
            self.running.process.send_signal(signal.SIGWINCH)
        terminal.expect(r"^line 39\nx{40}\nx{10}\n─.{39}\n>\nmock-model .*\Z")
        terminal.type(PAGE_UP * 30)
        terminal.expect("^> Go$", "113 more lines")

        self.assertNotRegex(terminal.output, COLOUR)

    def test_the_terminal_is_restored_and_the_run_saved_however_it_ends(self):
        for end in ("\x04\x04", signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
            with self.subTest(end):
                self.provider.script(stall(say("abcdefghijkl"), after="ghi"))
                terminal = self.chat(f"--name=s{len(self.home.names)}")
                terminal.enter("Go", "^abcdef$")
                terminal.enter("Unread", "^steer: Unread$")
                self.assertLessEqual({"1049", "2004"}, terminal.screen.modes)

                terminal.type(end) if isinstance(end, str) else self.running.process.send_signal(end)

                self.assertEqual(self.running.finish().returncode, 0 if isinstance(end, str) else 4)
                terminal.read(0)
                self.assertIn("Not sent: Unread", terminal.output)
                self.assertEqual((terminal.settings, terminal.screen.modes), (terminal.first_settings, set()))
                self.assertEqual(
                    self.home.session(f"s{len(self.home.names) - 1}").info["status"], "interrupted"
                )

    def test_it_ends_when_its_terminal_is_gone(self):
        self.chat().hang_up()
        self.assertEqual(self.running.finish().returncode, 0)

    def test_without_a_usable_terminal_it_names_ask(self):
        self.assertIn("batchcode ask", self.assert_refused("TERMINAL_REQUIRED", "chat").stderr)
        terminal, running = self.at_terminal("chat", env={"TERM": "dumb"}, size=(200, 9))
        terminal.expect("TERMINAL_REQUIRED.*batchcode ask")
        self.assertEqual(running.finish().returncode, 2)


class Projects(ChatCase):
    def test_a_folder_is_trusted_once_and_a_skill_is_sent_by_its_name(self):
        self.write("cwd/AGENTS.md", "RULES")
        self.write("cwd/.agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nBODY")
        self.write("other/CLAUDE.md", "RULES")
        self.provider.default = parrot
        for folder, answer in ((".", "y"), ("../other", "")):
            self.terminal, self.running = self.at_terminal("chat", f"--workdir={folder}", size=(200, 24))
            self.terminal.expect(r"Trust it\? \[y/N\]")
            self.terminal.enter(answer, r"^\S+  ctx ")
            self.say("Hello")
            self.assertEqual("RULES" in self.asked.system, bool(answer))
            self.quit()

        terminal = self.chat("--workdir=.")
        terminal.enter("/skill:tidy the desk", "the desk$", "^re: Follow the skill tidy", IDLE)
        terminal.enter("/skill:tidu", "Did you mean tidy")

        self.assertRegex(self.asked.prompt, r'(?s)tidy/SKILL\.md">.*BODY.*\nthe desk\Z')
        stored = {"format": 1, "folders": {str(self.cwd): True, str(self.root / "other"): False}}
        self.assertEqual(json.loads((self.home.path / "state/trust.json").read_text()), stored)
