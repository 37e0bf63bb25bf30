"""A model that repeats itself."""

import itertools

from support import Call, CliTestCase, call, calls, submit


def look(path):
    return calls(call("read_file", path=f"../inbox/{path}"))


class Loops(CliTestCase):
    def setUp(self):
        super().setUp()
        for name in "abc":
            self.write(f"inbox/{name}", name)

    def repeat(self, steps, *flags):
        endless = itertools.cycle(steps)
        self.provider.default = lambda _: next(endless)
        self.provider.requests.clear()
        return self.batchcode("task", "--name=a", "--content=Go", "--json", *flags)

    def test_the_same_call_with_the_same_result_is_told_once_and_then_fails(self):
        result = self.repeat([look("a"), calls(Call("read_file", '{ "path" : "../inbox/a" }'))])

        self.assert_failed(result, "LOOP_DETECTED", 1)
        told = [len(request.conversation.prompts) - 1 for request in self.provider.requests]
        self.assertEqual(told, [0] * 21 + [1])
        self.assertIn("keep repeating", self.provider.requests[-1].conversation.prompt)

    def test_a_cycle_fails_too_and_a_resume_goes_on_from_there(self):
        self.assert_failed(self.repeat([*map(look, "abc")], "--max-repeats=2"), "LOOP_DETECTED", 1)
        self.assertEqual(len(self.provider.requests), 10)

        self.provider.default = submit("done")
        self.ok("task", "a", "--resume", "--stop-on-submit")
        self.assertEqual(len(self.provider.requests[-1].conversation.prompts), 2)

    def test_a_model_that_heeds_the_warning_completes(self):
        self.provider.default = lambda request: (
            submit("done") if request.conversation.prompts[1:] else look("a")
        )

        self.ok("task", "--content=Go", "--max-repeats=2", "--stop-on-submit")

    def test_polling_whose_results_change_and_a_second_reading_are_no_loop(self):
        def poll(request):
            self.write("inbox/status", str(len(self.provider.requests)))
            return look("status")

        scripts = {"poll": [poll, look("a")] * 8, "reread": [*map(look, "abcabc")]}

        self.assert_outcomes(
            self.run_scripts(scripts, "--max-repeats=2", "--parallel=1"), dict.fromkeys(scripts)
        )
        self.assertEqual({len(request.conversation.prompts) for request in self.provider.requests}, {1})

    def test_0_turns_it_off(self):
        self.assert_failed(
            self.repeat([look("a")], "--max-repeats=0", "--max-model-calls=30"), "ROUND_LIMIT", 1
        )
