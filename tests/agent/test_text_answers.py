"""`answer_via=text`: the reply is the answer, and a typed one is asked for in the best way that the server has."""

import json

from support import CliTestCase, Reply, call, calls, http_error, say
from support.conversation import JSON_MODE
from support.mapping import WITH_LABELS, MapCase, labeller, numbers_in, rows_in
from support.provider import WIRES

TASK = ("task", "--json", "--name=t", "--answer-via=text", "--content=Count")
BOUNDED = '--answer-schema={"type":"integer","minimum":1}'


class InATask(CliTestCase):
    def test_no_submit_answer_is_offered_and_the_other_tools_stay(self):
        self.write("inbox/a.md", "seven")
        self.provider.script(
            calls(call("read_file", path=str(self.inbox / "a.md")), text="Let me look"), say("7")
        )

        result = self.ok(*TASK)

        self.assertEqual((result.tasks["t"]["answer"], result.codes("warning")), ("7", []))
        self.assertIn("read_file", self.provider.requests[0].conversation.tools)
        self.assertNotIn(b"submit_answer", b"".join(each.body for each in self.provider.requests))
        self.assertEqual(self.ok("task", "t", "--resume", "--json").tasks["t"]["answer"], "7")
        self.assertEqual(len(self.provider.requests), 2)

    def test_each_protocol_gets_its_structured_output_and_a_wrong_reply_goes_back_with_the_reason(self):
        for wire in WIRES:
            with self.subTest(wire.PATH):
                self.add_profile(
                    "wire", url=self.provider.url_for(wire), protocol=wire.__name__.split(".")[1]
                )
                self.provider.script(say('{"answer":0}'), say('{"answer":3}'))

                result = self.ok(*TASK[:2], *TASK[3:], "--modelconf=wire", "--tools=none", BOUNDED)

                self.assertEqual(result.json["tasks"][0]["answer"], 3)
                last = self.provider.requests[-1].conversation
                self.assertEqual(last.output["properties"]["answer"]["type"], "integer")
                self.assertRegex(last.prompt, "refused.*1")

    def test_a_provider_that_has_only_json_mode_gets_the_schema_in_words(self):
        self.provider.script(say('```json\n{"answer": 4}\n```'))

        result = self.ok(*TASK, "--modelconf=deepseek-flash", "--tools=none", BOUNDED)

        (request,) = self.provider.requests
        self.assertEqual((result.tasks["t"]["answer"], request.conversation.output), (4, JSON_MODE))
        self.assertIn('"minimum":1', request.conversation.system)

    def test_a_reply_that_is_empty_cut_or_never_valid_is_no_success(self):
        cases = {
            "EMPTY_ANSWER": (say(" "), ()),
            "MODEL_INCOMPLETE": (Reply("Half of", finish="length"), ()),
            "ANSWER_INVALID": (say("Many"), (BOUNDED,)),
        }
        for code, (reply, flags) in cases.items():
            with self.subTest(code):
                self.provider.default = reply
                self.assert_outcomes(
                    self.batchcode(*TASK[:2], *TASK[3:], f"--name={code}", *flags), {code: code}
                )


class FindingOut(MapCase):
    def outputs(self):
        kinds = (each.conversation.output for each in self.provider.requests)
        return ["schema" if isinstance(kind, dict) else kind for kind in kinds]

    def test_a_refusal_of_each_format_is_met_once(self):
        refusal = http_error(400, "This model does not support response format `json_schema`.")
        self.provider.default = lambda request: refusal if request.conversation.output else labeller(request)

        self.assertEqual(self.label(range(12)).stderr, "")

        self.assertEqual(self.outputs(), ["schema", JSON_MODE] + [None] * 12)

    def test_a_server_that_ignores_the_schema_is_found_out_once_and_shown_it(self):
        def ignorer(request):
            return say('{"total":3}' if '"total"' in request.conversation.system else "About three.")

        self.provider.default = ignorer
        schema = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}

        result = self.ok(*self.words(range(12))[:3], f"--answer-schema={json.dumps(schema)}")

        self.assertEqual([row["total"] for row in rows_in(result.stdout)], ["3"] * 12)
        self.assertEqual(self.outputs(), ["schema"] + [JSON_MODE] * 12)

    def test_a_guess_that_an_open_schema_would_pass_counts_only_once_the_model_has_seen_that(self):
        def ignorer(request):
            return say('{"total":3,"unit":"kg"}' if '"total"' in request.conversation.system else '{"sum":3}')

        self.provider.default = ignorer
        schema = {"type": "object", "properties": {"total": {"type": "number"}}}

        result = self.ok(*self.words(range(12))[:3], f"--answer-schema={json.dumps(schema)}")

        self.assertEqual([(row["total"], row["unit"]) for row in rows_in(result.stdout)], [("3", "kg")] * 12)
        self.assertEqual(len(self.provider.requests), 13)

    def test_an_error_about_something_else_leaves_the_format_alone(self):
        self.provider.script(http_error(400, "The content was flagged."))

        result = self.batchcode(*self.words(range(3), "--parallel=1"))

        self.assertEqual([row["status"] for row in rows_in(result.stdout)], ["failed"] + ["completed"] * 2)
        self.assertEqual((result.returncode, self.outputs()), (1, ["schema"] * 3))

    def test_one_rows_trouble_does_not_cost_the_other_rows_their_schema(self):
        troubles = [
            (0, say("I cannot help with that.")),
            (0, say("")),
            (1, http_error(400, "Flagged: 'schema'")),
        ]
        for number, step in troubles:
            with self.subTest(step):
                self.provider.default = lambda request, bad=number, step=step: (
                    step if numbers_in(request) == [bad] else labeller(request)
                )

                self.batchcode(*self.words(range(4), "--parallel=1", "--fresh", f"--batch={id(step)}"))

                self.assertEqual((self.outputs()[-2:], self.asked()[-2:]), (["schema"] * 2, [2, 3]))

    def test_a_bare_number_is_taken_for_the_label_that_it_spells(self):
        self.provider.default = say("3")

        result = self.ok(*self.words([0])[:3], "--labels=1,2,3")

        self.assertEqual((rows_in(result.stdout)[0]["label"], self.asked()), ("3", [0]))

    def test_the_format_can_be_chosen_and_a_bare_label_needs_no_second_request(self):
        self.provider.default = say("bug")

        self.label([0, 3], "--structured-output=none")

        self.assertEqual(self.outputs(), [None, None])
        self.assertIn(WITH_LABELS.split(",")[-1], self.provider.requests[0].conversation.system)
