"""Makes a session's private checkout at its first run, and a patch of its changes after each run."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable

from batchcode import files
from batchcode.agent.run_log import RunLog
from batchcode.agent.spec import RunSpec
from batchcode.deadline import Deadline
from batchcode.home import Home
from batchcode.store.worktree import Baseline, Worktree
from batchcode.tools.git import PrivateRepository, UserRepository
from batchcode.tools.path_policy import PathPolicy, open_folder, open_regular, replace_regular
from batchcode.tools.repository import files_to_copy, repository_of, unavailable

_PATCH_SECONDS = 300


def _copy(source: str, target: str) -> None:
    """Copies a file or a link, and follows no symlink. Anything else, or what is gone, is left out."""
    parent, name = os.path.split(source)
    try:
        folder = open_folder(parent)
        try:
            mode = os.lstat(name, dir_fd=folder).st_mode
            link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(mode) else None
        finally:
            os.close(folder)
        if link is None and not stat.S_ISREG(mode):
            return
        os.close(open_folder(os.path.dirname(target), create=True, private=False))
        if link is not None:
            os.symlink(link, target)
            return
        with open(open_regular(source), "rb") as original, open(target, "xb") as copy:
            shutil.copyfileobj(original, copy)
            os.fchmod(copy.fileno(), mode & 0o777)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            error.filename = source
            raise


class Checkout:
    """Gives one run its session's checkout. The run holds the session's lock."""

    def __init__(self, home: Home, spec: RunSpec, paths: PathPolicy) -> None:
        self._home, self._tree = home, Worktree(home, spec.session_id)
        self._repository = repository_of(home, spec.effective.settings)
        self.paths = paths.in_checkout(self._repository, self._tree.checkout)

    def open(self, parent_id: str | None, deadline: Deadline) -> None:
        """Makes the checkout if there is none: from that of the session `parent_id`, or from the user's."""
        self._baseline = self._tree.baseline() or self._make(parent_id, deadline)
        if self._baseline.repository != self._repository:
            cause = f"The session's checkout is of {self._baseline.repository}, not of {self._repository}."
            raise unavailable(cause, "Fork the session")
        self.paths = self.paths._replace(is_screened=self._baseline.is_screened)
        os.close(open_folder(self.paths.start, create=True, private=False))

    def note_written(self, path: str) -> None:
        self._tree.note_written(path)

    def save_patch(self, log: RunLog) -> None:
        """Writes the run's patch. The baseline moves only after that, so a killed run's work is in the next."""
        tree, baseline, run_id = self._tree, self._baseline, log.audit.run_id
        is_resumed = baseline.run_id == run_id  # then it extends its patch
        before = baseline.before if is_resumed else baseline.after
        # A deadline of its own, as the run's may have passed.
        git = PrivateRepository(tree.checkout, tree.metadata, Deadline(_PATCH_SECONDS))
        after = git.snapshot(self._permitted((*git.files(), *tree.written())))
        patch = git.patch(before, after) if before != after else b""
        path = f"{self.paths.workspace}/{run_id}.patch"
        if patch:
            replace_regular(path, patch)
            files.sync([path, self.paths.workspace])
            if path not in log.audit.artifacts:
                log.audit.artifacts.append(path)
                log.save_audit()
        elif path in log.audit.artifacts:  # the resumed run took its changes back
            files.remove(path)
            log.audit.artifacts.remove(path)
        tree.save(baseline._replace(before=before, after=after, run_id=run_id))

    def _permitted(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.paths.denies(f"{self._tree.checkout}/{name}")]

    def _source(
        self, user: UserRepository, parent_id: str | None, deadline: Deadline
    ) -> tuple[str, list[str], bool]:
        """Returns the folder to copy, its files, and whether untracked secrets are known not to be among them."""
        if parent_id:
            parent = Worktree(self._home, parent_id)
            if (baseline := parent.baseline()) and baseline.repository == self._repository:
                git = PrivateRepository(parent.checkout, parent.metadata, deadline)
                return (
                    parent.checkout,
                    list(dict.fromkeys((*git.files(), *parent.written()))),
                    baseline.is_screened,
                )
        return self._repository, files_to_copy(self._home, self.paths, user), True

    def _make(self, parent_id: str | None, deadline: Deadline) -> Baseline:
        tree, user = self._tree, UserRepository(self._repository, deadline)
        tree.remove()
        try:
            source, listed, is_screened = self._source(user, parent_id, deadline)
            names = self._permitted(listed)
            files.make_folder(tree.draft)
            for name in names:
                deadline.check()
                _copy(os.path.join(source, name), f"{tree.draft}/{name}")
            os.rename(tree.draft, tree.checkout)
            git = PrivateRepository(tree.checkout, tree.metadata, deadline)
            git.create(like=user)
            start = git.snapshot(names)
            baseline = Baseline(self._repository, start, start, is_screened=is_screened)
            tree.save(baseline)
        except BaseException:
            tree.remove()
            raise
        return baseline
