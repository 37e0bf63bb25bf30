"""Tells what git has stored of the user's files, and commits to their repository."""

import functools
import os
import tempfile
from collections.abc import Mapping

from batchcode import codec
from batchcode.failure import Failure
from batchcode.tools.worktree.git import Git, UserRepository, joined
from batchcode.tools.worktree.user_files import Versions
from batchcode.tools.worktree.versions import LINK, Version

Entry = tuple[str, str]  # a mode and a blob's ID
Entries = Mapping[str, Entry | None]


class UserIndex:
    """Holds one repository's index and last commit, and which files were as staged before any patch."""

    def __init__(self, git: UserRepository) -> None:
        self.git, self.staged, self.clean = git, dict[str, Entry | None](), set[str]()
        for line in git.entries("ls-files", "--stage", "-v"):
            fields, name = line.split("\t", 1)
            tag, mode, blob_id, _ = fields.split()
            self.staged[name] = mode, blob_id
            if tag == "H":  # git does not look at a file under --skip-worktree or --assume-unchanged
                self.clean.add(name)
        self.clean.difference_update(git.entries("ls-files", "--modified"))

    def _head(self) -> str:
        return self.git.text("rev-parse", "--quiet", "--verify", "HEAD", may_say_no=True)

    @functools.cached_property
    def committed(self) -> dict[str, Entry]:
        rows = (
            line.split("\t", 1)
            for line in (self.git.entries("ls-tree", "-r", "HEAD") if self._head() else ())
        )
        return {name: (it.split()[0], it.split()[2]) for it, name in rows}

    def version(self, name: str, entry: Entry | None) -> Version | None:
        """Returns a stored file as it would be checked out, with the user's line ends and filters."""
        if entry is None:
            return None
        how = ("blob",) if entry[0] == LINK else ("--filters", f"--path={name}")
        return Version(entry[0], self.git.run("cat-file", *how, entry[1]))

    def is_merging(self) -> bool:
        return bool(self.git.text("rev-parse", "--quiet", "--verify", "MERGE_HEAD", may_say_no=True))

    def require_identity(self) -> None:
        self.git.run("var", "GIT_COMMITTER_IDENT")

    def _entry(self, name: str, version: Version) -> Entry:
        how = "--no-filters" if version.mode == LINK else f"--path={name}"
        return version.mode, self.git.text("hash-object", "-w", "--stdin", how, given=version.data)

    def _stage(self, git: Git, entries: Entries) -> None:
        gone = joined(name for name, entry in entries.items() if not entry)
        git.run("update-index", "--force-remove", "-z", "--stdin", given=gone)
        lines = joined(f"{' '.join(entry)}\t{name}" for name, entry in entries.items() if entry)
        git.run("update-index", "-z", "--index-info", given=lines)

    def commit(self, versions: Versions, message: str) -> str:
        """Commits these files and nothing else that is staged. No hook runs, as a patch may have changed it."""
        git, head = self.git, self._head()
        entries = {
            name: self._entry(name, version) if version else None for name, version in versions.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            apart = git.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
            apart.run("read-tree", head or "--empty")
            self._stage(apart, entries)
            if refused := sorted({name for name in entries if entries[name]} - {*apart.entries("ls-files")}):
                raise Failure(
                    "PATCH_LEFT", f"Git does not take the name {refused[0]}.", "Leave out --commit."
                )
            tree = apart.text("write-tree")
        commit = git.text("commit-tree", tree, *["-p", head] * bool(head), given=codec.utf8(message))
        self._stage(git, entries)  # first, so that a repeat can finish what a kill cuts short
        try:
            git.run("update-ref", "-m", "batchcode batch apply", "HEAD", commit, head)
        except Failure:
            self._stage(git, {name: self.staged.get(name) for name in entries})
            raise
        self.staged.update(entries)
        return commit
