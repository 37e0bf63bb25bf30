"""Delimited text, JSON rows, templates and shards, as pure functions."""

import csv
import io
import random
import unittest

from batchcode.bulk.form import Form
from batchcode.bulk.reading import Document, InputFile, task_items
from batchcode.bulk.shard import Shard
from batchcode.bulk.sources import table_of
from batchcode.bulk.templates import Template
from batchcode.failure import Failure

CLEAN = 'id,text\n007,"Café, 1,5 €"\n8,"two\nlines"\n'
PROMPTS = ["007|Café, 1,5 €", "8|two\nlines"]


def read(data, template="{id}|{text}", extension=""):
    form = Form(Template(template, "--content"), None, [])
    table = table_of(
        InputFile(io.BytesIO(data if isinstance(data, bytes) else data.encode()), "f", extension), form
    )
    table = table._replace(rows=list(table.rows), columns=tuple(table.columns))
    table = table._replace(warnings=tuple(table.warnings))
    form.check(table)
    return table, [form.record(row, at)["content"] for at, row in enumerate(table.rows)]


def prompts(*args):
    return read(*args)[1]


class Case(unittest.TestCase):
    def assert_refused(self, pattern, function, *args):
        with self.subTest(args), self.assertRaisesRegex(Failure, pattern):
            function(*args)


class Delimited(Case):
    def test_files_as_people_save_them_give_the_same_prompts(self):
        semicolons = 'id;text\n007;Café, 1,5 €\n8;"two\nlines"\n'
        for text in (
            CLEAN,
            CLEAN.rstrip(),
            CLEAN.replace("\n", "\r\n"),
            semicolons,
            semicolons.replace(";", "\t"),
            semicolons.replace(";", "|"),
            "sep=;\n" + semicolons,
            "Tickets, May 2026\n" + semicolons,
            "Tickets, May 2026\n" + CLEAN,
            "Tickets,\n,\n" + CLEAN + ",\n\n",
            "Exported by,Ann\n\n" + CLEAN,
            "\n \n" + CLEAN.replace("\n8", "\n\n8"),
            CLEAN.replace("id,text", " ID ,Text "),
            CLEAN.replace("\n8", "\n\ufeffid,text\n8"),
            '"id", "text"\n007, "Café, 1,5 €"\n8, "two\nlines"\n',
            ',id,text,\n,007,"Café, 1,5 €",\n,8,"two\nlines",\n',
        ):
            with self.subTest(text):
                self.assertEqual(prompts(text), PROMPTS)

    def test_whatever_the_csv_module_writes_comes_back_as_typed(self):
        rng = random.Random(7)
        pieces = [*',;\t|"\n {}é', "007", "1,5", "word", "=1"]
        for _ in range(400):
            header = ["id", "text", "Third one"][: rng.randint(1, 3)]
            cells = ("".join(rng.choices(pieces, k=rng.randint(0, 5))) for _ in iter(int, 1))
            rows = [[next(cells) for _ in header] for _ in range(rng.randint(0, 6))] + [["x"] * len(header)]
            file, delimiter = io.StringIO(), rng.choice(",;\t|")
            csv.writer(file, delimiter=delimiter).writerows([header, *rows])
            table = read(file.getvalue(), "-{id}")[0]
            expected = [dict(zip(header, row, strict=True)) for row in rows if "".join(row).strip()]
            self.assertEqual([row.values for row in table.rows], expected, file.getvalue())
            self.assertEqual(table.delimiter, delimiter if len(header) > 1 else ",")

    def test_a_single_column_keeps_its_commas_and_a_cell_may_be_very_long(self):
        self.assertEqual(
            prompts('text\n1,5\nYes, please; now\n"a,b"\n', "{text}"), ["1,5", "Yes, please; now", "a,b"]
        )
        self.assertEqual(prompts(f'id,text\n1,"{"x," * 10**6}"\n2,b'), ["1|" + "x," * 10**6, "2|b"])

    def test_tsv_may_hold_bare_quotes(self):
        self.assertEqual(prompts('id\ttext\n1\t"No" she said\n2\t"'), ['1|"No" she said', '2|"'])

    def test_no_column_is_lost_and_what_is_skipped_or_filled_in_is_told(self):
        table, _ = read("Title\n,id, Note,x,x\n0,1,a,b,c\n1,2\n", "{id}")

        self.assertEqual(table.columns, ("column 1", "id", " Note", "x", "x (5)"))
        told = [(each.code, each.text.partition(":")[0]) for each in table.warnings]
        self.assertEqual(told, [("LINES_SKIPPED", "f, line 1"), ("SHORT_ROWS", "f, line 4")])

    def test_units_and_totals_are_run_with_a_warning(self):
        table, made = read("id,text\n,(EUR)\nTotal recall,1\nTotal:,1\n")

        self.assertEqual(len(made), 3)
        self.assertRegex(table.warnings[0].text, "lines 2, 4: .*units or a total")
        self.assertEqual(read(CLEAN + "Total recall,1")[0].warnings, ())

    def test_what_is_ambiguous_is_refused_with_its_line_and_cause(self):
        for text, pattern in (
            (CLEAN + "9,1,5\n", "line 5: the row has 3 values.*has 2"),
            (CLEAN + "Total: 2\n", "line 5: the row has 1 value"),
            (CLEAN + '9,"open\n10,b\n', "line 5: .*never closed"),
            (CLEAN + '9,"No" she said\n', "line 5: .*after its closing quote"),
            ("id,text,text\n1,a,b\n", "line 1: columns 2 and 3"),
            ("id,Text,TEXT\n1,a,b\n", '"Text", "TEXT"'),
            ("id,text\n", "no rows"),
            (" \n", "no rows"),
        ):
            self.assert_refused(pattern, read, text)
        self.assert_refused("line 1: both ',' and ';'", read, "a,b;c\n1,2;3\n", "{index}")

    def test_a_value_is_not_taken_for_the_header(self):
        self.assert_refused('columns of f are "id", "label"', read, "id,label\n1,bug\n2,idea\n", "{bug}")
        self.assert_refused('columns of f are "id", "text"', read, "Title\n" + CLEAN, "{txt}")
        self.assert_refused('columns of f are "text";', read, "text\nHi, Ann\nNo, thanks\n", "{txt}")


class JsonRows(Case):
    def test_arrays_lines_and_the_output_of_jq_give_the_same_prompts(self):
        first, second = '{"id":"007","text":"Café, 1,5 €"}', '{"ID":8,\n "Text ":"two\\nlines"}'
        for text in (f"[{first},{second}]", f"{first}\n{second}", f"\n{first}\r\n\r\n{{}}\n\ufeff{second}\n"):
            self.assertEqual(prompts(text), PROMPTS)

    def test_values_read_as_they_were_typed(self):
        row = '{"a":1.50,"b":null,"c":true,"d":["é",1],"e":12345678901234567890,"f":"x\u2028y"}'
        for text in (row, f"[{row}]"):
            expected = '1.50  true ["é",1] 12345678901234567890 x\u2028y'
            self.assertEqual(prompts(text, "{a} {b} {c} {d} {e} {f}"), [expected])

    def test_a_bad_row_is_refused_with_its_place(self):
        good = '{"id":1,"text":"a"}\n'
        for text, pattern in (
            (good + '{"id":2,\n' + good, "INVALID_JSON.*line 2, column 9"),
            (good + '{"id":2,"id":3}', "INVALID_JSON.*line 2.*twice"),
            (good + '{"id":' + "[" * 100_000, "INVALID_JSON.*line 2.*limit"),
            (good + '\n{"id":2}', "line 3: .*no value for {text}"),
            (good + "[1]", "line 2: .*not a JSON object"),
            (f"[{good},7]", "row 2: .*not a JSON object"),
        ):
            self.assert_refused(pattern, read, text)

    def test_the_keys_of_tasks_may_have_capitals_and_spaces(self):
        (item,) = task_items(Document('{"Content":"A"," Fork From":"B"}', "f"))

        self.assertEqual(item.value, {"content": "A", "fork_from": "B"})
        self.assert_refused("only in case", task_items, Document('{"name":"a","Name":"b"}', "f"))


class Templates(Case):
    def test_values_go_in_once_and_doubled_braces_are_literal(self):
        self.assertEqual(prompts("a,b\n{b},{{x}}\n", '{{"k":{{{a}}}}} {b} {index}'), ['{"k":{{b}}} {{x}} 0'])

    def test_a_placeholder_finds_its_column_however_it_is_spelled(self):
        self.assertEqual(prompts("Ticket Text,Index\na,b\n", "{ticket_text}{TICKETTEXT}{index}"), ["aab"])
        self.assertEqual(prompts("a,A,a.b[0]:x\n1,2,3\n", "{a}{A}{a.b[0]:x}"), ["123"])

    def test_stray_braces_are_refused(self):
        for template in ("a\n{id", "a\n{id}}", "a\n{}", "a\n{ }"):
            self.assert_refused("INVALID_TEMPLATE: --content, line 2", read, CLEAN, template)
        self.assert_refused("literal braces", read, CLEAN, 'Answer {"label":1}')


class Shards(unittest.TestCase):
    def shares(self, records, count=4):
        return [Shard(number, count).positions(records) for number in range(1, count + 1)]

    def test_every_task_is_in_one_share_and_identical_tasks_and_forks_spread_out(self):
        for records in (
            [{"content": "same"}] * 400,
            [{"content": f"{at}", "fork_from": "pilot"} for at in range(400)],
        ):
            shares = self.shares(records)
            self.assertEqual(sorted(at for share in shares for at in share), list(range(400)))
            self.assertGreater(min(map(len, shares)), 60)

    def test_a_task_keeps_its_share_when_others_move_or_settings_differ(self):
        old = [{"content": f"{at}"} for at in range(100)]
        new = [{"content": f"{at}", "temperature": 0} for at in range(150, -1, -1)]

        for before, after in zip(self.shares(old), self.shares(new), strict=True):
            self.assertLess({old[at]["content"] for at in before}, {new[at]["content"] for at in after})

    def test_tied_tasks_stay_together(self):
        records = []
        for at in range(40):
            records += [
                {"content": "judge", "needs": [f"a{at}", f"b{at}"]},
                {"content": "one", "name": f"a{at}"},
                {"content": "two", "name": f"b{at}"},
                {"content": "more", "session": f"a{at}"},
                {"content": "fork", "fork_from": f"b{at}"},
            ]

        for share in self.shares(records):
            self.assertTrue(share)
            self.assertEqual(len(share), 5 * len({at // 5 for at in share}))
