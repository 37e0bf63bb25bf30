"""install.sh, uninstall.sh and the release ZIP, on a copy of the project in a path with spaces."""

import fcntl
import os
import shutil
import sys
import zipfile

from support import MODEL_KEY, REPO, CliTestCase, submit
from support.home import make_ctx, read_json, user_evt, write_json

from batchcode.settings.shipped import shipped_files

BASH = shutil.which("bash")
FAKE_APT = """#!/bin/sh
echo "$*" >>"$HOME/apt.log"
case $* in
    *--simulate*) printf '%s\\n' "$PLAN" ;;
    *install*) ln -s "$REAL_PYTHON" "$PATH/python3" ;;
esac
"""


class ReleaseCase(CliTestCase):
    """PATH holds only folders of the test's own, so neither the real apt-get nor /usr/local/bin is in reach."""

    def setUp(self):
        super().setUp()
        self.code = self.root / "it's a $release"
        shutil.copytree(REPO / "batchcode", self.code / "batchcode")
        for path in REPO.iterdir():
            if path.is_file() and path.name != "session_index.json":
                shutil.copy(path, self.code)
        for name, data in shipped_files().items():
            self.write(self.code / name, data)
        self.tools, self.link = self.root / "tools", self.root / "user/.local/bin/batchcode"
        self.launcher = self.code / ".venv/bin/batchcode"
        self.tools.mkdir()
        (self.tools / "python3").symlink_to(os.path.realpath(sys.executable))
        self.env.update(
            PATH=f"{self.tools}:{self.link.parent}", SSL_CERT_FILE=str(self.write("certificates.pem", ""))
        )

    def script(self, name, *flags, **options):
        return self.batchcode(*flags, command=(BASH, self.code / name), **options)

    def install(self, *flags, **options):
        result = self.script("install.sh", *flags, **options)
        self.assertEqual(result.returncode, 0, result)
        self.assertRegex(result.stdout, r"batchcode/status: ready, version [\d.]+, offline check\n")
        return result

    def hold(self, path):
        file = self.write(path, "").open()
        self.addCleanup(file.close)
        fcntl.flock(file, fcntl.LOCK_SH)
        return file


class Installing(ReleaseCase):
    def test_install_run_and_uninstall_keep_the_data_and_ignore_look_alikes(self):
        for name in ("batchcode/__init__.py", "json.py", "venv.py", "sitecustomize.py"):
            self.write(self.cwd / name, "raise SystemExit('a look-alike was imported')")
        self.write(self.code / "argparse.py", "raise SystemExit('a look-alike was imported')")
        self.env["PYTHONPATH"] = str(self.cwd)
        self.write(self.code / ".venv/pyvenv.cfg", "home = /gone")  # as v0.3 left it
        self.link.parent.mkdir(parents=True)
        self.link.symlink_to(self.root / "moved/.venv/bin/batchcode")
        shutil.rmtree(self.code / "batchcode/net/__pycache__", ignore_errors=True)

        installed = self.install()
        self.assertEqual(installed.stderr, "")
        self.assertNotIn("removed", installed.stdout)
        self.assertEqual(self.link.readlink(), self.launcher)
        self.assertTrue(list(self.code.glob("batchcode/net/__pycache__/http.*.pyc")))
        self.assertEqual((self.home.path / "model/mock.txt").stat().st_mode & 0o777, 0o600)

        gate = self.provider.gate()
        self.provider.script(gate.hold(submit("42")))
        running = self.start("task", "--name=sum", '--content=It\'s "two" words', command=(self.link,))
        gate.wait_for(1)
        for script in ("install.sh", "uninstall.sh"):
            self.assert_failed(self.script(script), "BUSY", 3)
        gate.open()
        self.assertIn("sum/answer: 42\n", running.finish().stdout)
        self.assertEqual(self.provider.requests[0].conversation.prompt, 'It\'s "two" words')
        with self.hold(self.code / "locks/lifecycle.lock"):
            self.assert_failed(self.script("uninstall.sh"), "BUSY", 3)
        self.assertTrue(self.link.exists())

        data = self.home.files()
        removed = self.script("uninstall.sh", env={"HOME": str(self.root / "another")})
        self.assertEqual((removed.returncode, removed.stderr), (0, ""))
        self.assertFalse(self.link.is_symlink() or (self.code / ".venv").exists())
        self.assertEqual(self.home.files(), data)

    def test_an_old_home_is_tidied_once_after_a_backup(self):
        self.home.update_profile("mock", summary_chars=200)
        old = self.home.add_session(
            "old", make_ctx([user_evt("summary_chars")]), {"summary_chars": 1, "top_p": 0.5}
        )
        torn = self.home.add_session("torn")
        write_json(torn.path / ".transaction.json", {"config.json": {"summary_chars": 2}})
        (self.home.path / "startup/selection.json").unlink()
        locks = self.home.path / "locks"
        orphan, busy, full, linked, hard, fifo, unindexed = (locks / f"s_{n:032x}.lock" for n in range(7))
        for path in (orphan, unindexed, locks / f"{old.id}.lock", locks / "s_mine.lock"):
            self.write(path, "")
        self.write(self.home.path / "running" / orphan.name, "")
        (self.home.path / "session" / unindexed.stem).mkdir()
        self.hold(busy)
        self.write(full, "text")
        linked.symlink_to(self.write("target", ""))
        os.link(self.write("other name", ""), hard)
        os.mkfifo(fifo)
        before, kept_locks = self.home.files(), set(locks.iterdir()) - {orphan}

        result = self.install("--local")
        self.assertIn("removed 2 orphan session lock files\n", result.stdout)
        self.assertEqual(result.codes("warning"), ["LOCK_SKIPPED"] * 5)
        self.assertLessEqual(kept_locks, set(locks.iterdir()))
        self.assertFalse(orphan.exists() or self.link.is_symlink())
        self.assertEqual((old.conf, torn.conf), ({"top_p": 0.5}, {}))
        self.assertEqual(
            self.home.profile("mock"), {"url": self.provider.url, "model": "mock-model", "api_key": MODEL_KEY}
        )
        self.assertEqual(
            read_json(self.home.path / "startup/selection.json")["default_modelconf"], "deepseek-flash"
        )
        (backup,) = self.home.path.glob("state/config-backup-*")
        self.assertEqual(backup.stat().st_mode & 0o777, 0o700)
        after = self.home.files()
        for name in ("model/mock.txt", f"session/{old.id}/config.json"):
            self.assertEqual((backup / name).read_bytes(), before.pop(name))
        untouched = {name: data for name, data in before.items() if torn.id not in name}
        self.assertEqual({name: after[name] for name in untouched}, untouched)

        activated = {"PATH": f"{self.launcher.parent}:{self.env['PATH']}"}
        self.assertNotIn("removed", self.install(env=activated).stdout)
        self.assertEqual(self.home.files(), after)

        self.code = self.code.rename(self.root / "moved")
        self.assertIn(f"removed {self.link}\n", self.script("uninstall.sh").stdout)

    def test_what_is_not_ours_is_neither_replaced_nor_removed(self):
        install = {"command": (BASH, self.code / "install.sh")}
        self.assert_refused("INVALID_ARGUMENT", "--force", **install)
        self.assert_refused("INSTALL_FAILED", env={"PATH": str(self.tools)}, **install)
        self.write(self.link, "another program")
        self.assert_refused("TARGET_EXISTS", **install)
        self.assertFalse((self.code / ".venv").exists())
        self.write(self.code / ".venv/pyvenv.cfg", "")
        package = self.write(self.code / ".venv/lib/python3.11/site-packages/mypy/__init__.py", "")
        self.assert_refused("TARGET_EXISTS", "--local", **install)

        self.assertIn("nothing to remove", self.script("uninstall.sh").stdout)
        self.assertTrue(package.exists())
        self.assertEqual(self.link.read_text(), "another program")

    def test_apt_installs_a_missing_python_but_never_touches_coreutils(self):
        (self.tools / "python3").unlink()
        self.env.update(PATH=str(self.tools), REAL_PYTHON=os.path.realpath(sys.executable))
        self.assertIn("no apt-get", self.script("install.sh", "--local").diagnostic("INSTALL_FAILED"))
        self.write(self.tools / "apt-get", FAKE_APT).chmod(0o755)
        self.write(self.tools / "sudo", '#!/bin/sh\n[ "$1" = -n ] && shift && exec "$@"').chmod(0o755)
        for program in ("env", "ln"):
            (self.tools / program).symlink_to(shutil.which(program))
        for change in (
            "Inst coreutils [9.1-1] (9.4-3 Debian)",
            "Remv coreutils:arm64",
            "Inst rust-coreutils (0.1)",
        ):
            refused = self.script("install.sh", "--local", env={"PLAN": f"Inst python3 (3.11)\n{change}"})
            self.assertIn("coreutils", refused.diagnostic("INSTALL_FAILED"))
            self.assertFalse((self.tools / "python3").exists())

        self.write(self.home.path / "session_index.json", "{")
        result = self.script("install.sh", "--local", env={"PLAN": "Inst python3 (3.11)"})
        self.assert_failed(result, "INDEX_CORRUPT", 2)
        self.assertTrue(self.launcher.exists(), "mending the home takes the command")
        calls = (self.root / "user/apt.log").read_text().splitlines()
        options = "--yes --no-install-recommends --no-upgrade --no-remove"
        self.assertEqual(calls[-1], f"-qq install {options} python3 ca-certificates")
        self.assertFalse(
            [call for call in calls if " upgrade" in call or "-upgrade " in call.replace(options, "")]
        )


class Packaging(ReleaseCase):
    def test_the_zip_takes_new_files_by_folder_and_suffix_and_never_a_key(self):
        self.write(self.code / "scripts/package.py", (REPO / "scripts/package.py").read_bytes())
        wanted = [
            "batchcode/manual/new.md",
            "batchcode/shims/new.lua",
            "scripts/new/a.sh",
            "tests/test_new.py",
        ]
        private = ["notes.md", "session/s/ctx.json", "scripts/.env.txt", "scripts/server.pem", "state/a.json"]
        for name in wanted + private:
            self.write(self.code / name, "{}")
        write_json(self.code / "model/mine.txt", {"api_key": MODEL_KEY})
        package = {"command": (sys.executable, "-S", self.code / "scripts/package.py")}

        output = self.ok(**package).stdout.strip()
        with zipfile.ZipFile(output) as release:
            names = {name.removeprefix("batchcode/") for name in release.namelist()}
            self.assertEqual(release.getinfo("batchcode/install.sh").external_attr >> 16, 0o100755)
        self.assertLessEqual({*wanted, *shipped_files(), "uninstall.sh", "batchcode/cli/main.py"}, names)
        self.assertEqual(
            [name for name in names if name in (*private, "model/mine.txt") or ".pyc" in name], []
        )

        os.unlink(output)
        self.write(self.code / "scripts/new/a.sh", f"KEY={MODEL_KEY}")
        self.assertIn("scripts/new/a.sh", self.batchcode(**package).diagnostic("KEY_IN_RELEASE"))
        (self.code / "scripts/new/a.sh").unlink()
        (self.code / "scripts/new/a.sh").symlink_to(self.code / "notes.md")
        self.assert_failed(self.batchcode(**package), "UNSAFE_PATH", 2)
        write_json(self.code / "websearch/tavily.txt", {"api_key": "short"})
        self.assert_failed(self.batchcode(**package), "KEY_IN_RELEASE", 2)
        self.assertFalse(os.path.exists(output))
