"""Ranking, the notes file and its index, without the CLI."""

import itertools
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support import REPO
from support.effective import effective_of

from batchcode import codec
from batchcode.context import edits
from batchcode.context.history import TEXT, USER, Block, History, Numbering
from batchcode.home import Home
from batchcode.memory.note import Note, changed_inputs
from batchcode.memory.ranking import features_of, fuse
from batchcode.memory.scope import Scope, forget
from batchcode.memory.search import NoteSearch
from batchcode.memory.word_index import NoteIndex
from batchcode.net.fault import Fault
from batchcode.providers import embeddings
from batchcode.providers.errors import Sent

# A note, and requests that should find it. Model-labelled, as are the unrelated requests.
CASES = [
    (
        "Which port does the staging database listen on?\nPostgres on staging listens on 6543.",
        ["staging database port", "Connect to Postgres in staging and count the users", "databse stagin"],
    ),
    (
        "What is the codename of project Zephyr?\nThe codename is BLUEBIRD.",
        ["What do we know about zephyr?", "ＺＥＰＨＹＲ", "Write a launch email using the Zephyr codename"],
    ),
    (
        "Why do the deploys fail?\nThe registry token had expired.",
        ["deploying failed again", "expired tokens"],
    ),
    ("北京的天气怎么样？\n北京今天下雪，气温零下五度。", ["明天北京天气如何", "气温是多少"]),
    ("東京の人口は何人ですか\n約1400万人です", ["東京の人口について教えて"]),
    ("서울의 인구는 얼마입니까\n약 950만 명입니다", ["서울 인구"]),
    ("Где находится сервер резервных копий?\nВ Хельсинки.", ["резервная копия сервера"]),
    ("भारत की राजधानी\nनई दिल्ली", ["राजधानी"]),
]
UNRELATED = [
    "What is it that they would have been?",
    "Give me a recipe for banana bread",
    "Which planet has the most moons, and why is that?",
    "Translate this poem about a ship that leaves its port at dawn into formal Italian",
    "这个是什么？",
    "请问怎么做红烧肉",
    "これは何ですか",
    "Which nectar token do bees like?",
    "6544",
    "?!",
    "",
]


def note_of(number, text, session=1):
    request, _, answer = text.partition("\n")
    return Note(f"n_{number:012x}", f"s_{session:032x}", f"{number:032x}", number, "T", request, answer)


def filler(count, seed=1):
    chance = random.Random(seed)
    words = ["".join(chance.choices("bcdfgkmpvxzaeiou", k=7)) for _ in range(400)]
    return [f"Classify the ticket {' '.join(chance.sample(words, 3))}\nurgent" for _ in range(count)]


class ScopeTestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="batchcode-test-")
        self.addCleanup(folder.cleanup)
        self.home = Home(folder.name)

    def scope_of(self, texts, name="ops"):
        scope = Scope(self.home, name)
        Path(scope.folder).mkdir(parents=True, exist_ok=True)
        lines = (codec.encode_line(note_of(number, text)._asdict()) for number, text in enumerate(texts))
        Path(scope.path).write_bytes(b"".join(lines))
        return scope

    def found(self, query, library=None):
        return [note.text for note, _ in (library or NoteSearch(Scope(self.home, "ops"))).search(query, 3)]


class Relevance(ScopeTestCase):
    def test_a_lone_note_is_found_by_related_requests_only(self):
        for number, (text, queries) in enumerate(CASES):
            library = NoteSearch(self.scope_of([text], f"scope{number}"))
            found = {query: self.found(query, library) for query in (*queries, *UNRELATED)}
            self.assertEqual(found, {query: [text] * (query in queries) for query in found})

    def test_the_same_holds_among_ten_thousand(self):
        texts = filler(10_000 - len(CASES))
        for number, (text, _) in enumerate(CASES):
            texts.insert(number * 1427, text)
        library = NoteSearch(self.scope_of(texts))
        expected = {query: [text] for text, queries in CASES for query in queries}
        expected |= {query: [] for query in (*UNRELATED, "Classify the ticket: my screen is blank")}
        self.assertEqual({query: self.found(query, library) for query in expected}, expected)
        for text in texts[5::1000]:
            self.assertEqual(self.found(text, library)[0], text)

    def test_the_better_match_comes_first_and_the_newer_of_equals(self):
        texts = [
            "backup server\nold",
            "backup server key rotation\nweekly",
            "backup server\nnew",
            "lunch\nsoup",
        ]
        self.scope_of(texts)
        self.assertEqual(self.found("backup server key")[0], texts[1])
        self.scope_of(["backup server\n1", "backup server\n2"])
        self.assertEqual(self.found("backup server"), ["backup server\n2", "backup server\n1"])

    def test_unwanted_notes_do_not_crowd_out_a_wanted_one(self):
        library = NoteSearch(self.scope_of(["backup server in Oslo\nyes", *["backup server\nyes"] * 100]))
        found = library.search("backup server", 3, lambda note: note.msg_id == 0)
        self.assertEqual([note.request for note, _ in found], ["backup server in Oslo"])

    def test_fusion_goes_by_rank_and_not_by_score(self):
        self.assertEqual(fuse([900, 2, 2, 1], [0, 0.2, 0.1, 0]), [1 / 61, 1 / 62 + 1 / 61, 2 / 62, 1 / 63])


class Index(ScopeTestCase):
    def test_it_agrees_with_a_scan_while_notes_come_and_go(self):
        chance, scope = random.Random(7), Scope(self.home, "ops")
        index, writer, live = NoteIndex(scope), Scope(self.home, "ops"), {}
        for number, text in enumerate(filler(170)):
            live[number] = note_of(number, text, session=number)
            writer.add(live[number])
            if number % 23 == 22:
                forget(self.home, [live.pop(chance.choice(list(live))).sessionid])
            if number % 5 == 0:
                query, scan = features_of(text), [features_of(note.text) for note in live.values()]
                counts = {
                    feature: sum(feature in words or feature in grams for words, grams in scan)
                    for feature in itertools.chain(*query)
                }
                for each in (index, NoteIndex(Scope(self.home, "ops"))):
                    corpus = each.look_up(query).corpus
                    self.assertEqual(corpus, (len(live), sum(one.length for one in scan), counts))
        self.assertEqual(Path(scope.path).read_bytes().count(b"\n"), 170)
        names = {path.name for path in Path(scope.index_folder).iterdir()}
        self.assertEqual(names, {"0-128", "128-144", "144-160"})

    def test_a_segment_holds_no_text_and_is_rebuilt_when_damaged_or_stale(self):
        text = CASES[1][0]
        segment = Path(self.scope_of([text, *filler(16)]).index_folder, "0-16")
        self.assertEqual(self.found("zephyr"), [text])
        sound = segment.read_bytes()
        self.assertNotIn(b"zephyr", sound.lower())
        for damaged in (b"", sound[:7], sound[:-2], sound[:40] + bytes(len(sound) - 40)):
            segment.write_bytes(damaged)
            self.assertEqual((self.found("zephyr"), segment.read_bytes()), ([text], sound))
        self.scope_of([*filler(3), text, *filler(13)])
        self.assertEqual(self.found("zephyr"), [text])


WRITER = """
import sys
from batchcode.memory.note import Note
from batchcode.home import Home
from batchcode.memory.scope import Scope, forget
home, name = Home(sys.argv[1]), sys.argv[2]
scope = Scope(home, "ops")
for number in range(60):
    scope.add(Note(f"{name}{number}", name, "run", number, "T", "request", "answer"))
    if number % 10 == 9:
        forget(home, [name], [number])
"""


class NotesFile(ScopeTestCase):
    def test_processes_that_add_and_delete_at_once_lose_nothing(self):
        command = [sys.executable, "-S", "-c", WRITER, self.home.root]
        writers = [subprocess.Popen([*command, name], cwd=REPO) for name in "abc"]
        self.assertEqual([writer.wait() for writer in writers], [0, 0, 0])
        ids = [codec.parse(line)["id"] for line in Scope(self.home, "ops").log.lines() if line]
        self.assertCountEqual(ids, [f"{name}{n}" for name in "abc" for n in range(60) if n % 10 != 9])

    def test_a_second_attempt_replaces_the_note_and_a_torn_line_is_dropped(self):
        scope = self.scope_of(["tea\nfirst", "coffee\nkept"])
        with open(scope.path, "ab") as file:
            file.write(b'[1]\n{"id":"n_torn","request":"tea')
        self.assertEqual(self.found("tea"), ["tea\nfirst"])
        scope.add(note_of(0, "tea\nsecond"))
        self.assertEqual((self.found("tea"), self.found("coffee")), (["tea\nsecond"], ["coffee\nkept"]))


class Pieces(unittest.TestCase):
    def test_an_edit_outdates_only_the_turns_that_it_changes(self):
        numbering = Numbering(History())
        history = History().extended([numbering.turn([Block(kind, "x")], "T") for kind in (USER, TEXT) * 3])
        for after, expected in (
            (edits.edit_evt(history, 3, "y", "T", False).history, {3}),
            (edits.edit_evt(history, 3, "y", "T", True).history, {3, 5}),
            (edits.delete_msg(history, 3, False).history, {3}),
            (edits.add_msg(history, 6, "y", "T").history, set()),
            (edits.add_msg(history, 1, "y", "T").history, {1}),
            (edits.cut_for_rerun(history, edits.Target(msg_id=5)), {5}),
            (edits.cleared(history), set()),
        ):
            self.assertEqual(changed_inputs(history, after), expected)

    def test_a_reply_that_is_not_a_vector_for_each_text_is_refused(self):
        for second in ("", ',{"embedding":[1,2]}', ',{"embedding":["1"]}', ',{"embedding":[NaN]}', ",7", "}"):
            with self.subTest(second), self.assertRaises(Fault):
                embeddings.parse(
                    f'{{"data":[{{"embedding":[1]}}{second}]}}'.encode(), 2, Sent(effective_of())
                )
