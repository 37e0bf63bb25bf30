"""--answer-schema: the model is held to a JSON Schema, and the caller gets the value."""

import json
import signal

from support import REPO, CliTestCase, call, calls, say, stall, submit

SCHEMA_FILE = REPO / "scripts" / "samples" / "label.json"
TYPED = f"--answer-schema={SCHEMA_FILE}"
BUG = {"label": "bug", "urgent": True}


def answer_type(request):
    return request.conversation.tools["submit_answer"]["properties"]["answer"]


class TypedAnswers(CliTestCase):
    def asked(self, prompt):
        return [each for each in self.provider.requests if each.conversation.prompts[0] == prompt]

    def test_a_label_costs_one_request_and_the_type_holds_for_that_run_only(self):
        self.provider.script(submit(BUG))
        first = self.ok("task", "--name=a", "--content=Label it", TYPED)
        self.assertIn('a/answer: {"label":"bug","urgent":true}\n', first.stdout)
        (request,) = self.provider.requests
        self.assertEqual(answer_type(request), json.loads(SCHEMA_FILE.read_text()))

        later = self.ok("task", "a", "--content=Why?", "--json")
        self.assertEqual(later.tasks["a"]["answer"], "echo: Why?")
        self.assertEqual(answer_type(self.provider.requests[-1])["type"], "string")
        self.assertEqual(len(self.provider.requests_for("Why?")), 2)

    def test_any_json_value_is_an_answer_and_a_tasks_schema_beats_the_flag(self):
        values = {"null": None, "boolean": False, "integer": 0, "string": "", "array": [], "object": {}}
        settings = {kind: {"answer_schema": {"type": kind}} for kind in values}
        result = self.run_scripts({k: [submit(v)] for k, v in values.items()}, TYPED, settings=settings)
        self.assert_outcomes(result, dict.fromkeys(values))
        self.assertEqual(len(self.provider.requests), len(values))
        for each in (result, self.ok("batch", "show", "last", "--json")):
            answers = {name: task["answer"] for name, task in each.tasks.items()}
            self.assertEqual(json.dumps(answers), json.dumps(values))  # as text, since 0 == False

    def test_a_wrong_submission_goes_back_with_its_path_and_reason(self):
        wrong = (
            submit({**BUG, "label": "bgu"}),
            submit({"label": "bug"}),
            calls(call("submit_answer", answer=BUG, sure=True)),
        )
        result = self.run_scripts({"a": [*wrong, submit(BUG)]}, TYPED)
        self.assertEqual((result.returncode, result.tasks["a"]["answer"]), (0, BUG))
        enum, missing, unwrapped = map(json.dumps, self.provider.requests[-1].conversation.results)
        self.assertRegex(enum, r"INVALID_SUBMISSION.*answer\.label.*billing")
        self.assertIn("urgent", missing)
        self.assertIn("exactly one field", unwrapped)

    def test_a_model_that_will_not_submit_is_reminded_twice_and_one_that_cannot_is_stopped(self):
        def model(request):
            name, reminders = request.conversation.prompts[0], len(request.conversation.prompts) - 1
            if name == "wrong":
                return submit("bug")
            return (
                submit(BUG) if name == "late" and reminders == 2 else say(f"I would say {json.dumps(BUG)}.")
            )

        self.provider.default = model
        result = self.batch([{"name": name, "content": name} for name in ("late", "never", "wrong")], TYPED)
        self.assert_outcomes(result, {"late": None, "never": "ANSWER_INVALID", "wrong": "ANSWER_INVALID"})
        self.assertEqual(result.returncode, 1)
        self.assertEqual([task["answer"] for task in result.json["tasks"]], [BUG, None, None])
        self.assertEqual([len(self.asked(name)) for name in ("late", "never", "wrong")], [3, 3, 8])
        self.assertIn("object", result.tasks["wrong"]["error"]["message"])

        self.provider.default = submit(BUG)
        self.ok("batch", "resume", "last")
        self.assertEqual([len(self.asked(name)) for name in ("late", "never", "wrong")], [3, 4, 9])

    def test_without_stop_on_submit_the_last_valid_answer_stands(self):
        calm = {**BUG, "urgent": False}
        steps = [submit(BUG), submit(calm), submit(7), say("Done.")]
        result = self.run_scripts({"a": steps}, TYPED, settings={"a": {"stop_on_submit": False}})
        self.assertEqual((result.returncode, result.tasks["a"]["answer"]), (0, calm))

    def test_a_resumed_session_keeps_its_type(self):
        self.provider.script(stall(), submit("bug"), submit(BUG))
        running = self.start("task", "--name=a", "--content=Label it", TYPED)
        self.provider.wait_for_requests(1)
        running.signal(signal.SIGINT)
        self.assertEqual(self.ok("task", "a", "--resume", "--json").tasks["a"]["answer"], BUG)

    def test_references_still_resolve_in_the_tool_and_a_saved_file_may_be_utf16(self):
        schema = {"type": "array", "items": {"$ref": "#/$defs/N"}, "$defs": {"N": {"type": "integer"}}}
        path = self.write("schema.json", json.dumps(schema, indent=1).encode("utf-16"))
        result = self.run_scripts({"a": [submit(["1"]), submit([1])]}, f"--answer-schema={path}")
        self.assertEqual(result.tasks["a"]["answer"], [1])
        self.assertEqual(
            self.provider.requests[0].conversation.tools["submit_answer"]["$defs"], schema["$defs"]
        )

    def test_a_schema_that_cannot_be_enforced_is_refused_before_anything_runs(self):
        for code, given, named in (
            ("INVALID_SCHEMA", '{"properties":{"a":{"contains":{}}}}', "contains at #/properties/a"),
            ("INVALID_JSON", "{type: object}", "--answer-schema"),
            ("LOCAL_OPERATION_FAILED", "absent.json", "absent.json"),
        ):
            result = self.assert_refused(code, "task", "--content=x", f"--answer-schema={given}")
            self.assertIn(named, result.stderr)

    def test_a_pattern_that_backtracks_for_ever_refuses_the_answer_and_the_run_goes_on(self):
        steps = [submit("a" * 60 + "!"), submit("a" * 60)]

        result = self.run_scripts({"a": steps}, '--answer-schema={"type":"string","pattern":"^(a+)+$"}')

        self.assertEqual(result.tasks["a"]["answer"], "a" * 60)
