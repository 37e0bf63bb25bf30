"""The MCP server's `map_rows`."""

from support.mapping import LABELS, PROMPT, MapCase, tickets
from support.mcp_host import Host

ROWS = [{"id": number, "text": f"Ticket {number}"} for number in range(3)]


class MapRows(MapCase):
    def test_rows_come_inline_or_from_a_readable_file_and_no_file_is_written(self):
        self.write("cwd/a.csv", tickets(range(4)))
        host = Host(self, "--workdir=.")

        inline = host.call("map_rows", rows=ROWS, prompt=PROMPT, labels=LABELS, pack=3)
        from_file = host.call("map_rows", path="a.csv", prompt=PROMPT, labels=LABELS)

        self.assert_labelled(inline["rows"], range(3))
        self.assert_labelled(from_file["rows"], range(4))
        self.assertEqual([each.conversation.tools for each in self.provider.requests], [{}, {}])
        self.assertEqual((from_file["reused"], self.asked()), (3, [0, 1, 2, 3]))
        self.assertEqual([path.name for path in self.cwd.iterdir()], ["a.csv"])

    def test_what_the_policy_forbids_is_refused(self):
        private = self.write("private/a.csv", tickets([0]))
        (self.cwd / "link.csv").symlink_to(private)
        self.label([0], "--batch=local")
        host, before = Host(self, "--workdir=."), self.home.files()
        cases = [
            ("POLICY_DENIED", {"path": str(private)}),
            ("POLICY_DENIED", {"path": "link.csv"}),
            ("POLICY_DENIED", {"rows": ROWS, "batch": "local"}),
            ("INVALID_ARGUMENT", {}),
            ("INVALID_ARGUMENT", {"rows": ROWS, "path": "tickets.csv"}),
            ("INVALID_ARGUMENT", {"rows": ROWS, "out": "a.csv"}),
        ]

        for code, arguments in cases:
            with self.subTest(arguments):
                self.assertEqual(host.call("map_rows", prompt=PROMPT, **arguments)["error"]["code"], code)

        self.assertEqual(host.call("map_rows", rows=ROWS)["error"]["code"], "INVALID_ARGUMENT")
        self.assertEqual(host.call("wait_batch", batch="local")["error"]["code"], "POLICY_DENIED")
        self.assertEqual((self.home.files(), self.asked()), (before, [0]))

    def test_a_call_that_times_out_is_waited_for_and_the_servers_budget_holds(self):
        gate = self.provider.gate()
        self.provider.script(gate.hold(self.provider.default))
        host = Host(self, "--budget-tokens=300")

        started = host.call("map_rows", rows=ROWS, prompt=PROMPT, labels=LABELS, timeout=0, batch="b")
        gate.open()

        self.assertEqual((started["state"], "rows" in started), ("running", False))
        self.assert_labelled(host.call("wait_batch", batch="b")["rows"], range(3))
        many = [{"text": f"Ticket {number}"} for number in range(99)]
        self.assertIn("BUDGET_EXCEEDED", host.call("map_rows", rows=many, prompt=PROMPT)["rows"][-1]["error"])
