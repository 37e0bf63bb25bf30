"""Sloppy submissions, calls written as text, and reasoning left in the text."""

import json

from support import Call, CliTestCase, anthropic, call, calls, responses, say, submit

BUG = {"label": "bug", "stars": 4}
FIELDS = {"label": {"enum": ["bug", "idea"]}, "stars": {"type": "integer"}}
TYPED = "--answer-schema=" + json.dumps({"type": "object", "properties": FIELDS, "required": list(FIELDS)})
WRITTEN = '{"name": "submit_answer", "arguments": {"answer": "bug"}}'


class Case(CliTestCase):
    def assert_taken_at_once(self, steps, answer, *flags):
        result = self.run_scripts(
            {f"t{at}": [step] for at, step in enumerate(steps)}, "--stop-on-submit", *flags
        )
        for step, task in zip(steps, result.json["tasks"], strict=True):
            self.assertEqual((task["answer"], task["submitted"], task["warnings"]), (answer, True, []), step)
        self.assertEqual(len(self.provider.requests), len(steps))


class Sloppy(Case):
    def test_an_answer_with_one_lossless_reading_takes_one_request(self):
        text = json.dumps(BUG)
        steps = (
            submit(text),
            submit({**BUG, "stars": "4"}),
            submit(f"```json\n{text}\n```"),
            submit({"answer": BUG}),
            submit([BUG]),
            calls(call("submit_answer", **BUG)),
            calls(call("functions.submit_answer", answer=BUG)),
            calls(Call("submit_answer", json.dumps(json.dumps({"answer": BUG})))),
            calls(Call("submit_answer", repr({"answer": BUG}))),
            calls(Call("submit_answer", json.dumps({"name": "submit_answer", "arguments": {"answer": BUG}}))),
            say(text),
            say(f"<think>A bug.</think>```json\n{text}\n```"),
        )
        self.assert_taken_at_once(steps, BUG, TYPED)

    def test_the_history_keeps_what_was_written_and_a_kill_does_not_lose_the_reading(self):
        self.provider.script(submit("4"))
        batch = self.ok(
            "task", "--name=a", "--content=Rate it", '--answer-schema={"type":"integer"}', "--json"
        ).json["batch"]
        (self.home.path / f"state/batches/{batch}/results.jsonl").unlink()

        self.assertEqual(self.ok("batch", "resume", "last", "--json").tasks["a"]["answer"], 4)
        self.assertEqual(
            self.home.session("a").values("tool_call")[0]["function"]["arguments"], '{"answer": "4"}'
        )
        self.assertEqual(len(self.provider.requests), 1)

    def test_whatever_would_need_a_guess_goes_back_to_the_model(self):
        wrong = (
            *(
                submit({**BUG, "stars": stars})
                for stars in ("4.5", "four", "4 or 5", "04", "1,000", "1e-400", "9007199254740993.0", True)
            ),
            submit({**BUG, "label": "Bug"}),
            submit([BUG, BUG]),
            submit(json.dumps(BUG)[:-1]),
            calls(call("submit_answer", answer=BUG, unsure=True)),
        )

        result = self.run_scripts({f"t{at}": [step, submit(BUG)] for at, step in enumerate(wrong)}, TYPED)

        self.assertEqual([task["answer"] for task in result.json["tasks"]], [BUG] * len(wrong))
        self.assertEqual(len(self.provider.requests), 2 * len(wrong))

    def test_a_call_is_no_answer_even_if_it_fits_the_schema(self):
        named = (
            '--answer-schema={"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}'
        )
        self.provider.default = submit({"name": "Ann"})
        wrong = (
            say('{"name":"get_weather","arguments":{"city":"Lima"}}'),
            calls(call("submit_answer", name="get_weather", arguments={})),
            calls(call("submit_answer", name="submit_answer", arguments={"answer": 4})),
        )

        result = self.run_scripts({f"t{at}": [step] for at, step in enumerate(wrong)}, named)

        self.assertEqual([task["answer"] for task in result.json["tasks"]], [{"name": "Ann"}] * len(wrong))

    def test_a_valid_text_stays_untouched(self):
        texts = ('"quoted"', "```json\n{}\n```", "<think>x</think>y", WRITTEN, '{"answer":"x"}')

        result = self.run_scripts({f"t{at}": [submit(text)] for at, text in enumerate(texts)})

        self.assertEqual(tuple(task["answer"] for task in result.json["tasks"]), texts)


class CallsAsText(Case):
    def test_a_submission_written_as_text_is_taken(self):
        texts = (
            WRITTEN,
            f"```json\n{WRITTEN}\n```",
            f"<tool_call>\n{WRITTEN}\n</tool_call>",
            f"[TOOL_CALLS][{WRITTEN}]",
            '[TOOL_CALLS]submit_answer[ARGS]{"answer": "bug"}',
            '<|python_tag|>{"type": "function", "name": "submit_answer", "parameters": {"answer": "bug"}}',
            '{"tool_calls":[{"type":"function","function":{"name":"submit_answer","arguments":"{\\"answer\\":\\"bug\\"}"}}]}',
            '<function=submit_answer>{"answer": "bug"}</function>',
            "<tool_call>\n<function=submit_answer>\n<parameter=answer>\nbug\n</parameter>\n</function>\n</tool_call>",
            'submit_answer(answer="bug")',
            'submit_answer("bug")',
            "<submit_answer>bug</submit_answer>",
            'submit_answer\n```json\n{"answer": "bug"}\n```',
            'Action: submit_answer\nAction Input: {"answer": "bug"}',
            '{"recipient_name": "functions.submit_answer", "parameters": {"answer": "bug"}}',
        )
        self.assert_taken_at_once(list(map(say, texts)), "bug")

    def test_any_other_is_told_to_the_model_and_is_neither_run_nor_an_answer(self):
        texts = (
            '{"name": "write_file", "arguments": {"path": "a.txt", "content": "a"}}',
            '<tool_call>{"name": "get_weather", "arguments": {}}</tool_call>',
            f"I could answer with {WRITTEN}, but I am not sure.",
            f"{WRITTEN}\n{WRITTEN.replace('bug', 'idea')}",
            WRITTEN[:-4],
            'read_file(path="a.txt")',
            "Thought: I should look.\nAction: read_file\nAction Input: a.txt",
            "name: submit_answer\narguments:\n  answer: bug",
            "submit_answer: bug",
            '<submit_answer answer="bug"/>',
            '{"name": "final_answer", "arguments": {"answer": "bug"}}',
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.submit_answer:0",
        )
        self.provider.default = lambda request: say(texts[int(request.conversation.prompts[0])])

        result = self.batch([{"name": str(at), "content": str(at)} for at in range(len(texts))])

        self.assert_outcomes(result, dict.fromkeys(result.tasks, "EMPTY_ANSWER"))
        self.assertEqual({task["answer"] for task in result.json["tasks"]}, {None})
        self.assertIn("written as text", self.provider.requests[-1].conversation.prompt)
        self.assertEqual(list(self.home.path.rglob("a.txt")), [])

    def test_a_reply_that_runs_on_for_pages_is_dealt_with_like_any_other(self):
        runs = ("\n", " ", "a-", '\\"', "`", "</tool_call> ")
        self.provider.default = submit(BUG)

        result = self.run_scripts(
            {f"t{at}": [say(f"submit_answer{run * 100_000}x")] for at, run in enumerate(runs)}, TYPED
        )

        self.assertEqual([task["answer"] for task in result.json["tasks"]], [BUG] * len(runs))

    def test_text_that_only_looks_a_little_like_one_is_an_answer(self):
        texts = (
            '{"name": "Ada", "arguments": ["for", "against"]}',
            '{"name": "get_weather", "arguments": {"city": "Lima"}}',
            "I used read_file (twice) and found nothing.",
            "The function read_file(path) opens a file.",
            'The bug is in `read_file("a.txt")`, below:\n```python\ndef read_file(path: str): ...\n```',
            "The tag </think> ends it, and submit_answer is a tool.",
            "Reasoning goes between <think> and\n</think>\ntags.",
        )

        result = self.run_scripts({f"t{at}": [say(text)] for at, text in enumerate(texts)})

        self.assertEqual(tuple(task["answer"] for task in result.json["tasks"]), texts)


class ReasoningInText(CliTestCase):
    def test_it_is_stored_as_reasoning_in_every_protocol(self):
        texts = (
            "<think>\nPeru.\n</think>\n\nLima",
            " <Thinking>Peru.</Thinking>Lima",
            "[THINK]Peru.[/THINK]Lima",
            "Peru.\n</think>\n\nLima",
            "Peru.</think>Lima",
            "<|channel>thought\nPeru.<channel|>Lima",
            "analysisPeru.assistantfinalLima",
        )
        urls = (self.provider.url, *map(self.provider.url_for, (anthropic, responses)))
        cases = {
            f"t{at} {wire}": (text, url) for at, text in enumerate(texts) for wire, url in enumerate(urls)
        }

        result = self.run_scripts(
            {name: [say(text)] for name, (text, _) in cases.items()},
            settings={name: {"url": url} for name, (_, url) in cases.items()},
        )

        for name, task in result.tasks.items():
            stored = self.home.session(name).values("reasoning_content")
            self.assertEqual((task["answer"], [each.strip() for each in stored]), ("Lima", ["Peru."]), name)

    def test_reasoning_alone_is_no_answer(self):
        result = self.run_scripts({"open": [say("<think>Peru, so")], "closed": [say("<think>Lima.</think>")]})

        self.assert_outcomes(result, {"open": "EMPTY_ANSWER", "closed": "EMPTY_ANSWER"})
