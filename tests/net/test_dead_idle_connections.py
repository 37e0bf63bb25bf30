"""After a change of network every kept connection is a black hole, but a new one works."""

from support import CliTestCase, echo, stall, submit


class DeadPool(CliTestCase):
    def test_a_retry_after_a_stall_uses_a_new_connection(self):
        p = self.provider
        together = p.gate(opens_at=4)
        p.script(*[together.hold(submit("a"))] * 4)
        p.default = lambda request: stall() if request.connection <= 4 else echo
        tasks = [{"name": n, "content": n, "stop_on_submit": True} for n in "abcd"]
        tasks.append({"name": "last", "content": "last", "needs": list("abcd")})
        result = self.batch(tasks, "--request-timeout-seconds=1", "--http-retries=2")
        self.assert_outcomes(result, dict.fromkeys([*"abcd", "last"]))
