"""When a job is due."""

import random
import unittest
from datetime import datetime, timedelta, timezone
from itertools import islice
from zoneinfo import available_timezones

from batchcode.failure import Failure
from batchcode.gateway.cron.child import filled_in
from batchcode.gateway.cron.schedule import Schedule


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def coming(kind, text, now, count=3, zone="UTC"):
    schedule = Schedule.checked(kind, text, zone, moment(now))
    return [schedule.shown(each)[5:] for each in islice(schedule.times_after(moment(now)), count)]


@unittest.skipUnless("Europe/Berlin" in available_timezones(), "needs tzdata")
class Schedules(unittest.TestCase):
    def test_days_match_as_in_debians_cron(self):
        for text, days in {
            "0 9 * * MON-fri": "01-01 01-04 01-05",
            "0 0 13 * 5": "01-08 01-13 01-15",  # either day field
            "0 0 */2 * 5": "01-15 01-29 02-05",  # both, as one begins with a star
            "0 0 * * 7": "01-03 01-10 01-17",
            "0 0 * * sat-sun": "01-02 01-03 01-09",
            "0 0 31 1-12/3 *": "01-31 07-31 10-31",
            "0 0 29 feb *": "02-29 02-29 02-29",
            "@monthly": "02-01 03-01 04-01",
        }.items():
            with self.subTest(text):
                self.assertEqual(
                    [each[:5] for each in coming("cron", text, "2027-01-01T00:00+00:00")], days.split()
                )

    def test_a_fixed_time_runs_once_across_a_clock_change_and_a_wildcard_follows_the_clock(self):
        spring, autumn = "2027-03-28T01:00+01:00", "2027-10-31T01:45+02:00"
        for text, now, times in (
            ("15,30 2 * * *", spring, "03-28T03:00:00+02:00 03-29T02:15:00+02:00 03-29T02:30:00+02:00"),
            ("30 * * * *", spring, "03-28T01:30:00+01:00 03-28T03:30:00+02:00 03-28T04:30:00+02:00"),
            ("30 2 * * *", autumn, "10-31T02:30:00+02:00 11-01T02:30:00+01:00 11-02T02:30:00+01:00"),
            ("30 * * * *", autumn, "10-31T02:30:00+02:00 10-31T02:30:00+01:00 10-31T03:30:00+01:00"),
        ):
            with self.subTest(text=text, now=now):
                self.assertEqual(coming("cron", text, now, zone="Europe/Berlin"), times.split())

    def test_intervals_and_single_times(self):
        now = "2027-01-01T10:00:00+00:00"
        self.assertEqual(coming("every", "1h30m", now, 2), ["01-01T11:30:00+00:00", "01-01T13:00:00+00:00"])
        for text, expected in {
            "2027-01-02 09:00": "01-02T09:00",
            "2027-01-02T09:00Z": "01-02T10:00",
            "9:30": "01-02T09:30",
            "20m": "01-01T11:20",
        }.items():
            self.assertEqual(coming("at", text, now, zone="Europe/Berlin"), [f"{expected}:00+01:00"])

    def test_a_bad_schedule_is_refused(self):
        cases = {
            "cron": (
                "",
                "* * * *",
                "60 * * * *",
                "*/0 * * * *",
                "5-1 * * * *",
                "0 0 30 2 *",
                "0 0 L * *",
                "1,,2 * * * *",
            ),
            "every": ("", "0s", "5", "1.5h", "-1m", "99999w"),
            "at": ("2001-01-01T00:00", "25:00", "tomorrow", "9999-12-31T23:59-23:00"),
        }
        bad = [(kind, text, "") for kind in cases for text in cases[kind]]
        for kind, text, zone in (*bad, ("every", "1m", "../x")):
            with self.subTest(text), self.assertRaises(Failure) as caught:
                Schedule.checked(kind, text, zone, moment("2027-01-01T00:00+00:00"))
            self.assertEqual(caught.exception.code, "INVALID_SCHEDULE")

    def test_missed_times_collapse_into_the_latest(self):
        rng = random.Random(22)
        for kind, text in (("cron", "*/7 3-5 * * 1"), ("cron", "0 0 1 * *"), ("every", "7h")):
            schedule = Schedule.checked(
                kind, text, "Europe/Berlin", start := moment("2027-01-01T00:00+00:00")
            )
            times = list(islice(schedule.times_after(start), 40))
            for now in (times[0], times[7], *(rng.uniform(times[0], times[-1]) for _ in range(10))):
                self.assertEqual(schedule.latest(times[0], now), max(each for each in times if each <= now))

    def test_a_clock_that_is_set_back_moves_a_fixed_time_only_after_three_hours(self):
        fixed, wild = Schedule("cron", "0 9 * * *"), Schedule("cron", "*/5 * * * *")
        found = [
            each.restarts_after(seconds) for each in (fixed, wild) for seconds in (-3600, 3600, 4 * 3600)
        ]
        self.assertEqual(found, [False, False, True, False, True, True])

    def test_placeholders_are_filled_in_and_other_braces_stay(self):
        due = datetime(2027, 1, 2, 9, 5, tzinfo=timezone(timedelta(hours=1)))
        words = ['{"content":"{run_date}"}', "{text} {run_time} {{run_date}}"]
        self.assertEqual(filled_in(words, due), ['{"content":"2027-01-02"}', "{text} 09-05-00 {{run_date}}"])
