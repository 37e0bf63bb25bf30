"""exec_command, and what each sandbox keeps from it. Every file and listener here is the test's own."""

import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import unittest
from json import dumps

from support import MODEL_KEY, PATIENCE, CliTestCase, call, calls, submit
from support.case import COMMAND
from support.sandboxes import missing

PRIVATE = "PRIVATE TEXT"
SHELL = "--tools=+exec_command"
# Each holds the pipe open, so its end of file means that all have gone.
FAMILY = """exec 3>"$WORKSPACE/pipe"; trap '' TERM HUP
setsid sleep 60 & (setsid sh -c 'sleep 60 &' &) >/dev/null 2>&1; echo up >&3"""
CONNECT = """
import socket, sys
def unix_pair():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0]
for make, address in (
    (socket.socket, ("127.0.0.1", int(sys.argv[1]))),
    (lambda: socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.1", int(sys.argv[2]))),
    (lambda: socket.socket(socket.AF_UNIX), sys.argv[3]),
    (lambda: socket.socket(socket.AF_UNIX), "\\0" + sys.argv[3]),
    (unix_pair, sys.argv[3] + "-datagram"),
):
    try:
        client = make()
        client.connect(address)
        client.send(b"hello")
    except OSError:
        pass
print("tried")
"""


def run(command, **arguments):
    return call("exec_command", command=command, **arguments)


class SandboxCase(CliTestCase):
    backend = "bwrap"

    def setUp(self):
        if reason := missing(self.backend):
            self.skipTest(reason)
        super().setUp()
        self.flags = SHELL, f"--sandbox={self.backend}"

    def outputs(self, commands, *flags, **options):
        told = self.feedback(list(map(run, commands)), *self.flags, *flags, **options)
        return [each.get("output", each) for each in told]

    def writing(self, *folders):
        return f"--write-roots={dumps([str(self.root / folder) for folder in folders])}"


class Confinement:
    """What holds on every backend."""

    def test_keys_and_private_files_are_unreadable_even_in_a_root_that_holds_the_home(self):
        names = ".env", "deep/.aws/credentials", "deep/tls.PEM", ".git/config", "denied/a.txt", "denied.txt"
        private = [self.write(f"project/{name}", PRIVATE) for name in names]
        private += [self.write("home/state/note", PRIVATE), self.home.path / "model/mock.txt"]
        (self.root / "project/link").symlink_to(private[0])
        public = "project/a.txt", "project/.gitignore", "project/.named/b.txt", "home/README.md"
        for name in public:
            self.write(name, f"{name}\n")

        shown, kept, listed, process = self.outputs(
            [
                f"cat {' '.join(public)}",
                f"cat project/link {' '.join(map(str, private))} home/session_index.json; grep -rh . home/session",
                "ls project/denied home/model 2>/dev/null",
                "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '",
            ],
            f"--workdir={self.root}",
            f"--read-roots={dumps([str(self.root / 'project/.named')])}",
            f"--deny-read-paths={dumps([str(self.root / 'project' / name) for name in ('denied', 'denied.txt')])}",
            env={"PLANTED": PRIVATE},
        )

        self.assertEqual(shown.split(), list(public))
        for secret in (PRIVATE, MODEL_KEY, "schema_version", "--deny-read-paths"):
            self.assertNotIn(secret, kept + process)
        self.assertNotRegex(listed, r"\.txt")
        self.assertRegex(process, r"(?m)^PATH=/usr/local/sbin:")

    def test_only_the_workspace_and_write_roots_change(self):
        outside, readable = self.write("outside/a.txt", PRIVATE), self.write("inbox/a.txt", "old")
        self.write("project/old.txt", "old")
        before = [(path.stat().st_mode, path.stat().st_mtime_ns) for path in (outside, readable)]
        attempts = "echo new >$f; chmod 777 $f; touch $f $f.new; ln $f hard; mv $f moved; rm -f $f"

        refused, allowed, kernel = self.outputs(
            [
                f"cat {outside}; for f in {outside} {readable}; do {attempts}; done; ln -s {readable} l; chmod 777 l",
                "echo 'echo ran' >$WORKSPACE/s && chmod +x $WORKSPACE/s && $WORKSPACE/s && sed -i s/old/new/ old.txt"
                " && cp -p old.txt $TMPDIR && mv $TMPDIR/old.txt ~ && cat ~/old.txt -",
                "exec 2>&-; echo x >/proc/self/comm && echo wrote; grep 'CapEff.*[1-9a-f]$' /proc/self/status",
            ],
            f"--workdir={self.root}/project",
            self.writing("project"),
        )

        self.assertNotIn(PRIVATE, refused)
        self.assertEqual((allowed, kernel), ("ran\nnew", ""))
        self.assertEqual([outside.read_text(), readable.read_text()], [PRIVATE, "old"])
        self.assertEqual(
            [(path.stat().st_mode, path.stat().st_mtime_ns) for path in (outside, readable)], before
        )
        self.assertEqual([os.listdir(path.parent) for path in (outside, readable)], [["a.txt"]] * 2)
        self.assertEqual((self.root / "project/old.txt").read_text(), "new")
        self.assertFalse((self.root / "project/hard").exists())
        self.assertEqual(os.listdir(self.root / "tmp"), [])

    @unittest.skipUnless(shutil.which("git"), "git is not installed")
    def test_a_worktree_is_writable_and_the_others_stay_closed_in_a_root_that_holds_them(self):
        original = self.write("project/a.txt", "old\n")
        subprocess.run(["git", "init", "-q", original.parent], check=True, env=self.env)
        other = self.write("home/worktrees/other/a.txt", PRIVATE)

        (output,) = self.outputs(
            [f"exec 2>&-; echo new >a.txt; echo new >{original}; cat a.txt {other}"],
            f"--workdir={original.parent}",
            "--worktree",
            f"--read-roots={dumps([str(self.root)])}",
        )

        self.assertEqual((output, original.read_text()), ("new\n", "old\n"))

    def reached(self, *flags):
        """The names of our listeners that a command got through to."""
        path, loopback = str(self.inbox / "s"), ("127.0.0.1", 0)
        listeners = {}
        for name, family, kind, address in (
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, loopback),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, loopback),
            ("unix", socket.AF_UNIX, socket.SOCK_STREAM, path),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{path}"),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, f"{path}-datagram"),
        ):
            listeners[name] = listener = socket.socket(family, kind)
            self.addCleanup(listener.close)
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        ports = [str(listeners[name].getsockname()[1]) for name in ("tcp", "udp")]
        (output,) = self.outputs([shlex.join(["python3", "-Sc", CONNECT, *ports, path])], *flags)
        if "python3: command not found" in output:
            self.skipTest("the system folders have no python3")
        self.assertEqual(output, "tried\n")
        return [name for name, listener in listeners.items() if select.select([listener], [], [], 0)[0]]

    def test_no_listener_is_reached(self):
        self.assertEqual(self.reached(), [])

    def test_sandbox_network_opens_tcp_and_udp_but_no_unix_socket(self):
        self.assertEqual(self.reached("--sandbox-network=true"), ["tcp", "udp"])

    def start_family(self, name, ending, **arguments):
        workspace = self.home.add_session(name).workspace
        workspace.mkdir(parents=True)
        os.mkfifo(workspace / "pipe")
        pipe = os.open(workspace / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, pipe)
        self.provider.script_for(name, calls(run(f"{FAMILY}; {ending}", **arguments)), submit("done"))
        running = self.start("task", name, f"--content={name}", *self.flags)
        self.assertEqual(self.next_from(pipe), b"up\n")
        return running, pipe

    def next_from(self, pipe):
        self.assertTrue(
            select.select([pipe], [], [], PATIENCE)[0], "nothing came, and the pipe is still open"
        )
        return os.read(pipe, 3)

    def test_no_process_outlives_a_timeout_an_exit_a_cancel_or_our_death(self):
        # srt is slow to start, and there killing the parent ends the command at once.
        seconds, revolt = (8, "") if self.backend == "srt" else (1, "kill -9 $PPID 2>&-;")
        late = self.start_family("late", f"echo so far; {revolt} sleep 60", timeout_seconds=seconds)
        ended = self.start_family("ended", "exit 7")
        cancelled, killed = (self.start_family(name, "sleep 60") for name in ("cancelled", "killed"))

        self.assertEqual(cancelled[0].signal(signal.SIGINT).returncode, 4)
        killed[0].kill()
        self.assertEqual([late[0].finish().returncode, ended[0].finish().returncode], [0, 0])

        self.assertEqual([self.next_from(pipe) for _, pipe in (late, ended, cancelled, killed)], [b""] * 4)
        told = [self.home.session(name).values("tool")[0]["content"] for name in ("late", "ended")]
        self.assertEqual(told[0], '{"exit_code":137,"timed_out":true,"output":"so far\\n"}')
        self.assertEqual(told[1], '{"exit_code":7,"timed_out":false,"output":""}')

    def test_a_write_root_keeps_its_git_folder_and_its_secrets(self):
        kept = [
            self.write(f"project/{name}", PRIVATE) for name in (".git/config", "a/.git", "a/b/.env", "a/no/x")
        ]

        moved, read = self.outputs(
            [
                "for f in .git/config .git/new a/.git a/b/.env; do echo x >$f; done; mv .git g; mv a z; rm -r a; >new",
                "grep -rh PRIVATE . 2>/dev/null",
            ],
            f"--workdir={self.root}/project",
            f"--deny-read-paths={dumps([str(self.root / 'project/a/no')])}",
            self.writing("project"),
        )

        self.assertEqual(read, "", moved)
        self.assertEqual([path.read_text() for path in kept], [PRIVATE] * 4)
        self.assertEqual(sorted(os.listdir(self.root / "project")), [".git", "a", "new"])
        self.assertEqual(os.listdir(self.root / "project/.git"), ["config"])

    def assert_unavailable(self, reason, *flags, **options):
        result = self.batchcode("task", "--content=Hi", *flags, **options)
        self.assert_failed(result, "SANDBOX_UNAVAILABLE", 2)
        self.assertRegex(result.diagnostic("SANDBOX_UNAVAILABLE"), reason)
        self.assertEqual(self.provider.requests, [])


class Bwrap(Confinement, SandboxCase):
    def test_a_home_in_a_write_root_stays_put_and_gains_no_settings(self):
        self.write("project/.git/HEAD", "ref\n")

        (output,) = self.outputs(
            [
                "exec 2>&-; echo {} >home/config.json; mv home h; >new; cat */model/*; cd project/.git; >HEAD; cat HEAD"
            ],
            f"--workdir={self.root}",
            self.writing(".", "project/.git"),
        )

        self.assertEqual(output, "ref\n")
        self.assertEqual(
            [(self.root / name).exists() for name in ("home/config.json", "h", "new")], [False, False, True]
        )


class Landlock(Confinement, SandboxCase):
    backend = "landlock"

    def test_a_write_root_keeps_its_git_folder_and_its_secrets(self):
        self.write("project/.git/config", PRIVATE)
        self.assert_unavailable(r"cannot protect \S+/project/\.git", *self.flags, self.writing("project"))

    def test_a_folder_that_no_command_could_start_in_fails_the_run_the_dry_run_and_doctor(self):
        for flag in (f"--workdir={self.home.path}/model", f"--workdir={self.home.path}/state"):
            self.assert_unavailable("is missing or private", *self.flags, flag)
            self.assert_unavailable("is missing or private", *self.flags, flag, "--dry-run")
            self.assert_failed(self.batchcode("doctor", "--sandbox", flag), "SANDBOX_UNAVAILABLE", 1)

    def test_a_match_that_cannot_be_confined_fails_its_own_task_alone(self):
        self.write("cwd/few/.a", "")
        for number in range(1001):
            self.write(f"cwd/many/.{number}", "")
        command = "task", "--each=*/", "--name={name}", "--content={name}", "--json", *self.flags

        forecast, result = self.batchcode(*command, "--dry-run"), self.batchcode(*command)

        self.assertEqual((forecast.json["to_run"], forecast.json["refused"]), (1, 1))
        self.assert_outcomes(result, {"few": None, "many": "SANDBOX_UNAVAILABLE"})
        self.assertEqual(self.provider.requests_for("many"), [])

    def test_a_sandbox_that_stops_working_fails_the_run_and_the_next_before_any_request(self):
        self.write("project/a.txt", "")
        flags = *self.flags, f"--workdir={self.root}/project", self.writing("project"), "--parallel=1"

        result = self.run_scripts({"first": [calls(run(">.env")), calls(run("true"))], "next": []}, *flags)

        self.assert_outcomes(result, dict.fromkeys(("first", "next"), "SANDBOX_UNAVAILABLE"))
        self.assertEqual(len(self.provider.requests), 2)

    def test_with_no_bwrap_auto_goes_on_to_it_and_doctor_says_so(self):
        bare = {"PATH": str(self.cwd)}
        self.assert_unavailable("bwrap: .*Install the bubblewrap", SHELL, "--sandbox=bwrap", env=bare)

        (told,) = self.feedback([run(f"cat {self.home.path}/model/mock.txt")], SHELL, env=bare)
        report = self.ok("doctor", "--sandbox", "--json", env=bare).json
        none = self.batchcode("doctor", "--sandbox", self.writing("."), env=bare)

        self.assertIn("Permission denied", told["output"])
        self.assertEqual(
            [each["status"] for each in report["backends"]], ["unavailable", "ok", "unavailable"]
        )
        self.assertEqual(report["chosen"], "landlock")
        self.assert_failed(none, "SANDBOX_UNAVAILABLE", 1)
        self.assertIn("sandbox/landlock: unavailable. It cannot protect", none.stdout)


@unittest.skipUnless(os.environ.get("CHECK_SLOW_SANDBOXES"), "slow: scripts/checks/check_sandbox.py runs it")
class LandlockUnderProot(Confinement, SandboxCase):
    backend = "landlock"
    test_a_write_root_keeps_its_git_folder_and_its_secrets = (
        Landlock.test_a_write_root_keeps_its_git_folder_and_its_secrets
    )

    def start(self, *args, **options):
        if not shutil.which("proot"):
            self.skipTest("proot is not installed")
        record = self.root / "cwd" / f"pid-{os.urandom(4).hex()}"
        command = "proot", "sh", "-c", f'echo $$ >{record}; exec "$@"', "sh", *COMMAND
        running = super().start(*args, command=command, **options)

        def signal_batchcode(number):  # not proot, which is to batchcode what the kernel is
            os.kill(int(record.read_text()), number)
            return running.finish()

        running.signal = signal_batchcode
        return running


@unittest.skipUnless(os.environ.get("CHECK_SLOW_SANDBOXES"), "slow: scripts/checks/check_sandbox.py runs it")
class Srt(Confinement, SandboxCase):
    backend = "srt"

    def test_sandbox_network_opens_tcp_and_udp_but_no_unix_socket(self):
        self.assert_unavailable("not the network", *self.flags, "--sandbox-network=true")


class Feedback(SandboxCase):
    def test_output_keeps_both_ends_and_bad_calls_are_refused(self):
        made = [
            run("seq 200000; echo failed >&2; exit 3"),
            run("printf 'é\\377'; pwd"),
            run("head -c 9000 /dev/zero"),
        ]
        made += [run(" "), run("a\0b"), run("true", timeout_seconds=0), run("#" * 200_000)]

        long, odd, zeros, *refused = self.feedback(made, *self.flags, "--max-tool-result-chars=400")

        self.assertRegex(long["output"], r"(?s)^1\n2\n.*\[\d+ bytes left out\].*\n200000\nfailed\n$")
        self.assertEqual((long["exit_code"], long["timed_out"], zeros["exit_code"]), (3, False, 0))
        self.assertRegex(odd["output"], rf"^é\ufffd{self.home.path}/sub_workspace/s_\w+\n$")
        self.assertEqual([each["error"] for each in refused], ["INVALID_ARGUMENT"] * 4)

    def test_regular_files_left_in_the_workspace_are_artifacts_up_to_a_bound(self):
        few = f"mkdir d; echo >d/a.txt; echo >.cache; ln -s {self.home.path}/model/mock.txt link; mkfifo pipe"
        scripts = {"few": few, "many": "touch $(seq 300)"}

        result = self.run_scripts(
            {name: [calls(run(line)), submit("done")] for name, line in scripts.items()}, *self.flags
        )

        self.assertEqual(result.tasks["few"]["artifacts"], [f"{self.home.session('few').workspace}/d/a.txt"])
        self.assertEqual(len(result.tasks["many"]["artifacts"]), 50)

    def test_what_a_command_removed_or_turned_into_a_link_is_no_artifact(self):
        outside = self.write("outside/file", "private")
        written = [
            call("write_file", path=name, content="x") for name in ("kept", "gone", "link", "dir/file")
        ]
        swap = f"rm -r gone link dir; ln -s {outside} link; ln -s {outside.parent} dir"

        result = self.run_scripts({"a": [calls(*written, run(swap))]}, *self.flags)

        workspace = self.home.session("a").workspace
        self.assertEqual([(workspace / name).read_text() for name in ("link", "dir/file")], ["private"] * 2)
        self.assertEqual(result.tasks["a"]["artifacts"], [str(workspace / "kept")])
