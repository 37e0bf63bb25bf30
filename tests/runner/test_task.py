"""Which session a task runs in, and how the tasks of a batch share the machine."""

from support import CliTestCase, echo, http_error, submit
from support.home import assistant_evt, make_ctx, user_evt

HISTORY = make_ctx([user_evt("Earlier question")], [assistant_evt("Earlier reply")])


class Sessions(CliTestCase):
    def test_each_task_without_a_reference_gets_a_new_session_with_a_made_up_name(self):
        result = self.batch([{"content": "same"}, {"content": "same"}])

        self.assertEqual({name: task["sessionid"] for name, task in result.tasks.items()}, self.home.names)
        self.assertEqual(len(set(self.home.names.values())), 2)
        for name, session_id in self.home.names.items():
            self.assertRegex(name, r"\Asession-[0-9a-f]{10}\Z")
            self.assertRegex(session_id, r"\As_[0-9a-f]{32}\Z")

    def test_a_session_is_continued_by_name_or_id_and_printed_by_name(self):
        self.ok("task", "--name=研究 notes", "--content=one")
        session = self.home.session("研究 notes")

        by_name = self.ok("task", "研究 notes", "--content=two")
        by_id = self.ok("task", session.id, "--content=three")

        self.assertIn("研究 notes/answer: echo: two\n", by_name.stdout)
        self.assertIn("研究 notes/answer: echo: three\n", by_id.stdout)
        self.assertNotIn("/session: created", by_name.stdout + by_id.stdout)
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["one", "two", "three"])
        self.assertEqual(self.home.names, {"研究 notes": session.id})

    def test_a_rename_changes_only_the_index_and_outlives_a_provider_failure(self):
        session = self.home.add_session("old", HISTORY)
        self.provider.script(http_error(400))

        result = self.batchcode("task", "old", "--name=fresh-name", "--content=more")

        self.assert_failed(result, "API_HTTP_ERROR", 1)
        self.assertRegex(result.stdout, r"fresh-name/status: failed.*\nfresh-name/renamed-from: old\n")
        self.assertEqual(self.home.names, {"fresh-name": session.id})
        self.assertEqual(session.values("user_content"), ["Earlier question", "more"])
        self.assertEqual(session.conf, {})
        self.assertNotIn("name", session.info)

    def test_renaming_a_session_to_its_own_name_is_no_rename(self):
        self.home.add_session("same")

        result = self.ok("task", "same", "--name=same", "--content=hi")

        self.assertNotIn("renamed-from", result.stdout)

    def test_a_bad_reference_or_a_taken_name_fails_that_task_alone_and_saves_nothing(self):
        untouched = [self.home.add_session(name, HISTORY) for name in ("research", "taken", "other")]
        names = self.home.names

        result = self.batch(
            [
                {"session": "reserch", "content": "near miss"},
                {"session": "s_" + "0" * 32, "content": "unknown id"},
                {"fork_from": "absent", "name": "orphan", "content": "no source"},
                {"name": "taken", "content": "clash", "temperature": 0.5},
                {"session": "other", "name": "research", "content": "rename clash", "temperature": 0.5},
                {"name": "fine", "content": "fine"},
            ]
        )

        codes = [task["error"] and task["error"]["code"] for task in result.json["tasks"]]
        self.assertEqual(codes, [*["NOT_FOUND"] * 3, *["TARGET_EXISTS"] * 2, None])
        self.assertEqual(result.returncode, 1)
        self.assertEqual(self.home.names, {**names, "fine": result.tasks["fine"]["sessionid"]})
        self.assertEqual([(session.ctx, session.conf) for session in untouched], [(HISTORY, {})] * 3)
        self.assertEqual({request.conversation.prompt for request in self.provider.requests}, {"fine"})

    def test_a_failed_precheck_keeps_overrides_and_new_sessions_but_neither_renames_nor_records(self):
        self.add_profile("keyless", api_key="")
        old = self.home.add_session("old", HISTORY)
        tasks = [{"session": "old", "name": "renamed", "content": "a"}, {"name": "made", "content": "b"}]

        result = self.batch(tasks, "--modelconf=keyless")

        self.assert_failed(result, "MISSING_API_KEY", 2)
        self.assertEqual(set(self.home.names), {"old", "made"})
        self.assertEqual([old.conf, self.home.session("made").conf], [{"modelconf": "keyless"}] * 2)
        self.assertEqual((old.ctx, self.home.session("made").ctx["events"]), (HISTORY, []))
        self.assertEqual(self.provider.requests, [])

    def test_repeated_task_flags_and_content_on_stdin_reach_the_model_unchanged(self):
        text = '  Line one\n\n"two" \\ 三 \u2028 🙂 $HOME\n'

        self.ok("task", '--task={"name":"a","content":"first"}', '--task={"name":"b","content":"second"}')
        self.ok("task", "--name=c", "--content-stdin", stdin=text)

        stored = [self.home.session(name).values("user_content") for name in "abc"]
        self.assertEqual(stored, [["first"], ["second"], [text]])
        self.assertEqual(self.provider.requests[-1].conversation.prompt, text)


class Forks(CliTestCase):
    def test_forks_start_from_one_snapshot_of_history_and_settings_and_leave_the_source_alone(self):
        source = self.home.add_session("source", HISTORY, {"temperature": 0.25, "top_p": 0.5})
        left = {"name": "left", "fork_from": "source", "content": "left"}
        right = {"name": "right", "fork_from": source.id, "content": "right", "top_p": 0.75}

        result = self.batch([left, right])

        self.assert_outcomes(result, {"left": None, "right": None})
        for name, top_p in (("left", 0.5), ("right", 0.75)):
            fork, request = self.home.session(name), self.provider.requests_for(name)[0]
            self.assertEqual(request.conversation.prompts, ["Earlier question", name])
            self.assertEqual((request.json["temperature"], request.json["top_p"]), (0.25, top_p))
            self.assertEqual(fork.conf, {"temperature": 0.25, "top_p": top_p})
            self.assertEqual(fork.info["parent_id"], source.id)
            self.assertEqual(fork.ctx["events"][:2], HISTORY["events"])
        self.assertEqual((source.ctx, source.conf), (HISTORY, {"temperature": 0.25, "top_p": 0.5}))

    def test_a_queued_fork_does_not_see_what_its_source_did_after_admission(self):
        self.home.add_session("source", HISTORY)
        gate = self.provider.gate()
        self.provider.script_for("early", gate.hold(echo))
        forks = [f'--task={{"fork_from":"source","content":"{content}"}}' for content in ("early", "late")]
        running = self.start("task", "--parallel=1", *forks)
        gate.wait_for()

        self.ok("task", "source", "--content=meanwhile")
        gate.open()

        self.assertEqual(running.finish().returncode, 0)
        self.assertEqual(
            self.provider.requests_for("late")[0].conversation.prompts, ["Earlier question", "late"]
        )

    def test_a_session_cannot_appear_twice_in_a_batch_or_be_forked_while_it_runs_there(self):
        session = self.home.add_session("one", HISTORY)
        for code, first, second in (
            ("DUPLICATE_SESSION", {"session": "one"}, {"session": session.id}),
            ("DUPLICATE_SESSION", {"name": "twin"}, {"name": "twin"}),
            ("DUPLICATE_SESSION", {"name": "twin"}, {"session": "one", "name": "twin"}),
            ("FORK_CONFLICT", {"fork_from": session.id}, {"session": "one"}),
        ):
            with self.subTest(first=first, second=second):
                tasks = [{**first, "content": "a"}, {**second, "content": "b"}]
                self.assert_refused(code, "task", "--tasks-stdin", stdin=tasks)


class Scheduling(CliTestCase):
    def run_together(self, count, width, *flags, **options):
        """Run `count` tasks against a provider that says nothing until `width` requests are open."""
        self.provider.default = self.provider.gate(opens_at=width).hold(echo)
        result = self.batch([{"content": f"task {index}"} for index in range(count)], *flags, **options)
        self.assertEqual(result.returncode, 0, result)
        answers = [task["answer"] for task in result.json["tasks"]]
        self.assertEqual(answers, [f"echo: task {index}" for index in range(count)])
        return result

    def test_300_tasks_run_at_once_under_a_soft_limit_of_1024_open_files(self):
        self.run_together(300, 300, "--parallel=300", ulimit="-Sn 1024")

        self.assertEqual(self.provider.most_in_flight, 300)
        self.assertEqual(len(self.provider.requests), 600)
        self.assertEqual(len(self.home.names), 300)

    def test_eight_tasks_run_at_once_by_default_and_reuse_their_connections(self):
        self.run_together(20, 8)

        self.assertEqual((self.provider.most_in_flight, self.provider.connections), (8, 8))

    def test_without_the_flag_parallel_comes_from_the_first_tasks_profile(self):
        self.add_profile("wide", parallel=11)

        self.run_together(14, 11, "--modelconf=wide")

        self.assertEqual(self.provider.most_in_flight, 11)

    def test_a_hard_limit_on_open_files_lowers_parallel_with_a_warning(self):
        result = self.run_together(60, 2, "--parallel=60", ulimit="-n 80")

        self.assertRegex(result.stderr, r"(?m)^warning/\w+: .*parallel")

    def test_one_failure_leaves_the_others_running_and_results_keep_submission_order(self):
        last_has_run = self.provider.gate(opens_at=2)

        result = self.run_scripts(
            {
                "slow": [last_has_run.hold(submit("late"))],
                "broken": [http_error(400)],
                "quick": [submit("early"), last_has_run.hold(echo)],
            },
            "--parallel=2",
        )

        self.assert_outcomes(result, {"slow": None, "broken": "API_HTTP_ERROR", "quick": None})
        self.assertEqual([task["answer"] for task in result.json["tasks"]], ["late", None, "early"])
        self.assertEqual(result.returncode, 1)

    def test_a_live_batchs_running_and_queued_sessions_are_busy_for_other_writers(self):
        queued = self.home.add_session("queued", HISTORY)
        gate = self.provider.gate()
        self.provider.script_for("hold", gate.hold(echo))
        running = self.start(
            "task",
            "--parallel=1",
            '--task={"name":"running","content":"hold"}',
            '--task={"session":"queued","content":"mine"}',
            '--task={"name":"unborn","content":"mine too"}',
        )
        gate.wait_for()

        intruders = [
            {"session": name, "content": "x", "top_p": 0.1} for name in ("running", "queued", "unborn")
        ]
        intruders[0]["name"] = "stolen"
        refused = self.batch(intruders)
        mixed = self.batch([{"fork_from": "running", "content": "x"}, {"name": "free", "content": "free"}])
        gate.open()

        self.assertEqual([task["error"]["code"] for task in refused.json["tasks"]], ["BUSY"] * 3)
        self.assertEqual(refused.returncode, 3)
        self.assertEqual([task["status"] for task in mixed.json["tasks"]], ["failed", "completed"])
        self.assertEqual(mixed.codes("critical"), ["BUSY"])
        self.assertEqual(running.finish().returncode, 0)
        self.assertEqual(set(self.home.names), {"running", "queued", "unborn", "free"})
        self.assertEqual((queued.values("user_content"), queued.conf), (["Earlier question", "mine"], {}))

    def test_processes_that_create_sessions_at_once_lose_none_and_share_no_name(self):
        contested = '--task={"name":"contested","content":"hi"}'
        started = [
            self.start("task", "--json", contested, f'--task={{"name":"own-{index}","content":"hi"}}')
            for index in range(5)
        ]

        firsts = [running.finish().json["tasks"][0] for running in started]

        self.assertEqual(sorted(task["status"] for task in firsts), ["completed", *["failed"] * 4])
        self.assertEqual(set(self.home.names), {"contested", *(f"own-{index}" for index in range(5))})
