"""Adding, showing, pausing and deleting scheduled jobs."""

import time

from support.home import read_json
from support.resident import ResidentCase

MAP = (
    "map",
    "tickets-{run_date}.csv",
    "Classify: {text}",
    "--labels=bug,request",
    "--out=labelled-{run_date}.csv",
)


class Jobs(ResidentCase):
    def test_a_job_is_shown_with_its_next_three_times_and_can_be_paused_and_deleted(self):
        added = self.ok("cron", "add", "triage", "--cron=0 9 * * 1-5", "--", *MAP)
        self.assertRegex(added.stdout, r"(triage/next: \d{4}-\d\d-\d\dT09:00:00\S+\n){3}$")
        self.assertEqual(added.codes("warning"), ["NO_GATEWAY"])
        self.assert_refused("TARGET_EXISTS", "cron", "add", "triage", "--every=1h", "--", *MAP)
        self.assertRegex(self.ok("cron", "list").stdout, r"triage +scheduled +cron 0 9 \* \* 1-5 .* map")

        self.make_due("triage")
        self.ok("cron", "pause", "triage")
        self.assertEqual((self.ok("cron", "tick").stdout, self.job("triage")["state"]), ("", "paused"))
        self.ok("cron", "resume", "triage")
        self.assertGreater(read_json(self.home.path / "state/cron/triage.json")["next_at"], time.time())

        self.ok("cron", "del", "triage")
        self.assertEqual(self.ok("cron", "list", "--json").json, [])
        self.assert_refused("NOT_FOUND", "cron", "logs", "triage")

    def test_the_schedule_and_the_commands_flags_are_checked_and_no_key_is_stored(self):
        self.ok("cron", "list")
        key = "sk-job-41d8c0b2"
        self.secrets.add(key)
        self.assert_all_refused("cron add", {
            "INVALID_NAME": ["../x --every=1m -- ask hi"],
            "INVALID_SCHEDULE": ["a -- ask hi", "a --every=soon -- ask hi", "a --every=1m --tz=Mars/Base -- ask hi"],
            "INPUT_CONFLICT": ["a --every=1m --at=1h -- ask hi"],
            "CHANNEL_DISABLED": ["a --every=1m --deliver=feishu:oc_1 -- ask hi"],
            "INVALID_ARGUMENT": [f"a --every=1m --deliver=https://x.test/?token={key} -- ask hi"],
        })  # fmt: skip
        self.assert_all_refused("cron add a --every=1m --", {
            "INVALID_ARGUMENT": [
                "", "session list", "task rerun s --msg_id=1", "ask hi --batch=b", "ask hi --deliver=env:HOOK", "ask -c hi",
                "task --content=hi --detach", "task --tasks-stdin", "map - {text}", "ask hi --colour", "ask --help",
                "map a.csv {text} --out=a.doc", "map a.csv {text} --json", "task --content=hi --name={run_date}", "script",
                f"ask hi --api-key={key}", f"ask hi --url=https://x.test/?key={key}", "eval s.jsonl --budget-tokens=0",
                f"ask hi --url=https://x.test/?key={key} --url=https://x.test/",
                f'task --task={{"content":"hi","headers":{{"X-Key":"{key}"}}}}',
            ],
            "MISSING_CONTENT": ["ask", "task", "map a.csv"],
            "INVALID_CONFIG": ["ask hi --temperature=9"],
            "INVALID_ENDPOINT": [f"ask hi --url=https://me:{key}@x.test/"],
            "INVALID_TEMPLATE": ["map a.csv {text"],
            "INVALID_JSON": ["task --task={", "ask hi --modelconf=nobody"],
        })  # fmt: skip
        self.ok(
            "cron", "add", "a", "--every=1d", "--", "task", "--content=hi", "--name={run_date}-{run_time}"
        )

    def test_a_damaged_job_is_reported_and_stops_no_other(self):
        self.add_job("sound", "ask", "hello")
        text = (self.home.path / "state/cron/sound.json").read_text()
        damage = {
            "empty": "",
            "bare": "{}",
            "cut": text[:40],
            "typed": text.replace('["ask","hello"]', '"ask"'),
        }
        damage["unplanned"] = text.replace('"text":"1h"', '"text":"?"')
        for name, content in damage.items():
            self.write(f"home/state/cron/{name}.json", content)
        self.add_job("blocked", "ask", "never")
        self.write("home/state/cron/blocked.runs", "a file where its folder should be")

        result = self.batchcode("cron", "tick")
        self.assertEqual(sorted(result.codes("critical")), ["JOB_CORRUPT"] * 5 + ["LOCAL_OPERATION_FAILED"])
        self.assertEqual(
            (result.returncode, [each.conversation.prompt for each in self.provider.requests]), (2, ["hello"])
        )
        self.assertRegex((listed := self.batchcode("cron", "list")).stdout, r"empty +damaged")
        self.assertEqual(listed.returncode, 2)
        self.assertEqual((self.home.path / "state/cron/cut.json").read_text(), text[:40])
        self.ok("cron", "del", "cut")
