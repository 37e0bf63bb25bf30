"""Tracks a checkout from a git repository outside it, as a .git within could hold a planted hook."""

import os
import re
from collections.abc import Iterable, Iterator

from batchcode import files
from batchcode.deadline import Deadline
from batchcode.tools.path_policy import in_git
from batchcode.tools.worktree.git import Git, joined

# It outranks every .gitattributes in the checkout, so bytes go into the patch as they are.
_NO_ATTRIBUTES = b"* -text -crlf -ident !eol !filter !diff !working-tree-encoding\n"
# The copy's pack is not compressed: it is stored once for a batch, and unpacked once for each session.
_CONFIG = """[core]
repositoryformatversion = {version}
protectNTFS = false
fsync = loose-object
[user]
name = batchcode
email = batchcode@localhost
[gc]
auto = 0
[fastimport]
unpackLimit = 0
[pack]
compression = 0
"""


def write_skeleton(folder: str, object_format: str, objects: str, ignore_rules: bytes) -> None:
    """Writes an empty repository that also finds the objects in the folder `objects`."""
    is_usual = object_format == "sha1"
    extension = "" if is_usual else f"[extensions]\nobjectformat = {object_format}\n"
    files.write(f"{folder}/config", (_CONFIG.format(version=int(not is_usual)) + extension).encode())
    files.write(f"{folder}/HEAD", b"ref: refs/heads/main\n")
    files.write(f"{folder}/info/attributes", _NO_ATTRIBUTES)
    files.write(f"{folder}/info/exclude", ignore_rules)
    borrowed = os.path.relpath(objects, f"{folder}/objects")
    files.write(f"{folder}/objects/info/alternates", os.fsencode(f"{borrowed}\n"))
    files.make_folder(f"{folder}/refs/heads")


def rules_for(names: Iterable[str]) -> bytes:
    """Returns ignore rules for exactly these paths. One with a line break in it can have none."""
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names if "\n" not in name)
    return os.fsencode("".join(f"/{name}\n" for name in escaped))


class PrivateRepository(Git):
    """A PrivateRepository keeps each state of a checkout as a git tree, and compares them."""

    def __init__(self, checkout: str, metadata: str, deadline: Deadline) -> None:
        self.metadata = metadata
        # With no HOME, git finds no config, attributes or ignore file of the user's.
        isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        super().__init__(checkout, deadline, {**isolated, "GIT_DIR": metadata, "GIT_WORK_TREE": checkout})

    def files(self) -> list[str]:
        return [*self.entries("ls-files"), *self._untracked()]

    def changed(self) -> list[str]:
        """Returns the files that may differ from the last snapshot."""
        return [*self.entries("diff-files", "--name-only"), *self._untracked()]

    def _untracked(self) -> Iterator[str]:
        for name in self.entries("ls-files", "--others", "--exclude-standard"):
            if not name.endswith("/"):
                yield name
                continue
            for folder, folders, names in os.walk(f"{self.folder}/{name}"):  # a command ran `git init` there
                folders[:] = (each for each in folders if not in_git(each))
                yield from (os.path.relpath(f"{folder}/{each}", self.folder) for each in (*folders, *names))

    def snapshot(self, names: Iterable[str]) -> str:
        """Returns the ID of the last snapshot's tree, with the named files as they are now."""
        present, gone = [], []
        for name in (name for name in names if not in_git(name)):
            path = f"{self.folder}/{name}"
            folder = os.path.dirname(path)
            if (os.path.islink(path) or os.path.isfile(path)) and os.path.realpath(folder) == folder:
                present.append(name)
            else:
                gone.append(name)
        files.remove(f"{self.metadata}/index.lock")  # a killed run may have left it
        if gone:
            self.run("update-index", "--force-remove", "-z", "--stdin", given=joined(gone))
        if present:
            self.run("update-index", "--add", "--replace", "-z", "--stdin", given=joined(present))
        return self.text("write-tree")

    def switch(self, current: str, wanted: str) -> None:
        """Changes the files from the last snapshot, which is `current`, to another tree."""
        self.run("read-tree", "-m", "-u", current, wanted)

    def patch(self, before: str, after: str) -> bytes:
        return self.run(
            "diff-tree", "-r", "--no-renames", "--patch", "--binary", "--full-index", before, after
        )

    def ignore(self, names: Iterable[str]) -> None:
        path = f"{self.metadata}/info/exclude"
        if (rules := rules_for(names)) not in (known := files.read(path) or b""):
            files.write(path, known + rules)
