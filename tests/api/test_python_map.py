"""`batchcode.map`, called from a program of the user's."""

import json
import sys

from support import http_error, say
from support.mapping import MapCase, tickets

START = """import asyncio, batchcode, datetime, json, pathlib, warnings
def labelled(rows, **more):
    return batchcode.map(rows, "Classify: {text}", **{"labels": ["bug", "request", "other"], **more})
"""


class Map(MapCase):
    def value_of(self, code):
        result = self.ok(f"{START}{code}\nprint(json.dumps(value))", command=(sys.executable, "-S", "-c"))
        self.assertEqual(result.stderr, "")
        return json.loads(result.stdout)

    def test_paths_dicts_and_frames_share_their_answers_with_the_command(self):
        self.label([0])
        self.write("cwd/a.csv", tickets([0, 1]))
        code = """rows = [{"id": n, "text": f"Ticket {n}"} for n in (0, 1)]
class Pandas:
    columns = ["id", "text"]
    def to_dict(self, orient): return {"records": rows}[orient]
class Polars:
    def to_dicts(self): return rows
value = [labelled(each) for each in ("a.csv", pathlib.Path("a.csv"), rows, iter(rows), Pandas(), Polars())]"""

        for rows in self.value_of(code):
            self.assert_labelled(rows, [0, 1])
        self.assertEqual(self.asked(), [0, 1])

    def test_a_rows_own_values_come_back_as_they_were_also_under_an_event_loop(self):
        code = """row = {"text": "Ticket 1", "day": datetime.date(2026, 1, 2), "gap": float("nan"), 7: {1, 2}}
async def cell():
    return batchcode.map([row], "{text} on {day}{gap}", temperature=0.5)
(found,) = asyncio.run(cell())
value = [all(found[key] is row[key] for key in row), found["answer"], len(row), labelled([])]"""

        self.assertEqual(self.value_of(code), [True, "echo: Ticket 1 on 2026-01-02", 4, []])
        self.assertEqual(self.provider.requests[0].json["temperature"], 0.5)

    def test_fresh_asks_again(self):
        self.value_of(
            'value = [labelled([{"text": "Ticket 0"}], fresh=each) for each in (False, False, True)]'
        )

        self.assertEqual(self.asked(), [0, 0])

    def test_a_failed_row_is_returned_and_warned_of(self):
        self.provider.script_for("Ticket 1", http_error(400, "Flagged."))
        code = """with warnings.catch_warnings(record=True) as caught:
    value = [labelled([{"text": "Ticket 0"}, {"text": "Ticket 1"}]), [str(each.message) for each in caught]]"""

        (good, bad), (warned,) = self.value_of(code)

        self.assertEqual((good["label"], bad["label"], bad["status"]), ("bug", None, "failed"))
        self.assertIn("Flagged.", bad["error"])
        self.assertRegex(warned, "1 of 2 rows.*Flagged")

    def test_types_may_be_pythons_own_and_a_label_needs_no_meaning(self):
        self.provider.script(say('{"total":2.5,"paid":null,"items":[]}'))
        code = """row = [{"text": "Ticket 0"}]
value = batchcode.map(row, "{text}", extract={"total": float, "paid": bool, "items": list[str]}, attach=None)
value += labelled(row, labels={"bug": "It is broken", "other": None})"""

        extracted, labelled = self.value_of(code)

        self.assertEqual((extracted["total"], extracted["paid"], labelled["label"]), (2.5, None, "bug"))

    def test_bad_input_raises_a_failure_and_runs_nothing(self):
        code = """row, value = [{"text": "Ticket 0"}], []
for rows, more in ((["a"], {}), ({"text": ["a"]}, {}), (None, {}), ([{"text": b"a"}], {}), ([{"body": "a"}], {}),
                   (row, {"labels": [1, 2]}), (row, {"pack": "2"}), (row, {"extract": "a"}), (row, {"heat": 1})):
    try:
        labelled(rows, **more)
    except batchcode.Failure as failure:
        value.append(failure.code)"""

        codes = ["INVALID_ROWS"] * 4 + ["INVALID_TEMPLATE"] + ["INVALID_ARGUMENT"] * 2 + ["INPUT_CONFLICT"]
        self.assertEqual(self.value_of(code), [*codes, "INVALID_CONFIG"])
        self.assertEqual(self.provider.requests, [])
