"""`batchcode onboard`, by flags and at a terminal."""

import signal
import termios

from support import MODEL_KEY, anthropic, cut, http_error, say, telegram
from support.in_process import InProcessCase


class Case(InProcessCase):
    def setUp(self):
        super().setUp()
        self.provider.default, self.provider.models = say("Hello there."), ["big-2", "big-1", "small"]
        self.url = f"--url={self.provider.origin}/v1"

    def onboard(self, *flags, **options):
        return self.batchcode("onboard", *flags, env={"GROQ_API_KEY": MODEL_KEY}, **options)


class ByFlags(Case):
    def test_it_shows_a_reply_and_leaves_a_default_profile_that_ask_uses(self):
        flags = ("--provider=anthropic", self.url, "--api-key-stdin", "--model=small", "--price-input=2")

        result = self.ok("onboard", *flags, stdin=f"{MODEL_KEY}\n")

        self.assertRegex(
            result.stdout, r"(?s)\nHello there\.\n\nReady.*batchcode ask .*batchcode chat.*batchcode task "
        )
        self.assertEqual(self.home.profile("anthropic")["price_input"], 2)
        self.assertEqual(self.ok("ask", "Hi", env={}).stdout, "Hello there.\n")
        self.assertEqual([each.path for each in self.provider.requests], [f"/v1{anthropic.PATH}"] * 2)

    def test_a_key_in_the_environment_is_not_stored_and_no_profile_is_replaced(self):
        for model in ("small", "small", "big-1"):
            self.assertEqual(self.onboard("--provider=groq", self.url, f"--model={model}").returncode, 0)

        profiles = [self.home.profile(name) for name in ("groq", "groq-2")]
        self.assertEqual(
            [(each["model"], each["api_key"]) for each in profiles], [("small", ""), ("big-1", "")]
        )
        self.assertEqual(len(list(self.home.path.glob("model/groq*"))), 2)
        self.assert_refused("TARGET_EXISTS", "onboard", "--provider=groq", self.url, "--name=mock", env={})

    def test_without_a_terminal_an_open_question_names_its_flag_and_its_choices(self):
        for flags, wanted in (
            ((), r"--provider.* groq \(found GROQ_API_KEY\)"),
            (("--provider=other",), "--url"),
            (("--provider=openai", self.url), "--api-key-stdin"),
            (("--provider=groq", self.url), "--model.* big-1, big-2, small"),
        ):
            with self.subTest(flags):
                self.assert_failed(result := self.onboard(*flags), "MISSING_CONFIG_FIELD", 2)
                self.assertRegex(result.stderr, wanted)

    def test_a_failed_trial_is_never_ready_and_saves_nothing(self):
        before = self.home.files()
        for step in (
            http_error(404),
            say(" "),
            cut(say("abcdefgh"), after="efg"),
            say("abc", finish="length"),
        ):
            with self.subTest(step):
                self.provider.script(step)
                result = self.onboard("--provider=groq", self.url, "--model=small")
                self.assertEqual((result.returncode, "Ready" in result.stdout), (1, False))
                self.assertIn("Not ready", result.stderr)
        self.assert_failed(
            self.onboard("--provider=groq", self.url, "--model=small", "--tools=x"), "TOOL_UNAVAILABLE", 2
        )
        self.assertEqual(self.home.files(), before)


class AtATerminal(Case):
    def test_a_person_mends_a_wrong_key_and_narrows_the_list_of_models(self):
        self.secrets.add("sk-wrong-123456")
        terminal, running = self.at_terminal(
            "onboard", self.url, env={"GROQ_API_KEY": "sk-wrong-123456"}, size=(120, 60)
        )

        terminal.expect(r"groq \(found GROQ_API_KEY\)", r"Provider \[groq\]:")
        terminal.enter("", "Enter uses the one in GROQ_API_KEY")
        terminal.enter("", "That failed.*401", r"API key \(not shown\):")
        terminal.enter(MODEL_KEY, "3  small\nModel:")
        terminal.enter("BIG", "2  big-2\nModel:")
        terminal.enter("9\r2", r"Hello there\.\n\nReady", "chat app")
        terminal.enter("", "Try:")

        self.assertEqual(running.finish().returncode, 0)
        self.assertEqual(
            [self.home.profile("groq")[key] for key in ("model", "api_key")], ["big-2", MODEL_KEY]
        )

    def test_a_model_can_be_typed_where_none_is_listed_and_a_channel_is_offered_last(self):
        service = self.serve(telegram.Telegram())
        self.secrets.add(telegram.TOKEN)
        self.provider.models, self.provider.keys = None, {None}
        terminal, running = self.at_terminal("onboard")

        terminal.enter("other", "Server's URL:")
        terminal.enter(self.provider.origin, "does not list its models", "Model:")
        terminal.enter("mine", "Ready", "chat app")
        terminal.enter(f"telegram\r4242:wrong\r{service.origin}\r1001", "That failed")
        terminal.enter("telegram", r"Bot token \(not shown\):\s*$")
        terminal.enter(telegram.TOKEN, "Service's URL")
        terminal.enter(service.origin, "Your own ID")
        terminal.enter("1001", "delivered to telegram:1001", "batchcode gateway")

        self.assertEqual([each.chat for each in service.sent], ["1001"])
        self.assertEqual((running.finish().returncode, self.home.profile("other")["auth"]), (0, "none"))

    def test_ctrl_c_at_the_key_turns_the_echo_on_again(self):
        terminal, running = self.at_terminal("onboard", "--provider=openai", self.url)
        terminal.expect("API key")

        self.assertEqual(running.signal(signal.SIGINT).returncode, 4)
        self.assertTrue(terminal.settings[3] & termios.ECHO)
