"""Works out what a sandboxed command may access, from a run's path policy and the files now on disk."""

import fnmatch
import functools
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from batchcode.tools.path_policy import PathPolicy, in_git, within

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /nix/store /etc/resolv.conf"
_OFTEN_SECRET = ("/etc/environment", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d")
_KEY_SUFFIXES = (".pem", ".key", ".model", ".search")
# Dot names that builds and tests need or make, and that hold no secrets by custom.
_PROJECT_FILES = """.*ignore .gitattributes .gitkeep .keep .github .gitlab-ci.yml .ci .editorconfig .mailmap
    .*-version .nvmrc .tool-versions .babelrc* .eslintrc* .prettierrc* .mocharc* .browserslistrc .flake8
    .pylintrc .coverage* .clang-* .rspec .rubocop* .ruff.toml .rustfmt.toml .golangci* .pre-commit-*
    .readthedocs* .pytest.* .mypy.ini .venv .tox .nox .*_cache .hypothesis .deps .libs .fingerprint
    .cargo-lock .rustc_info.json"""
_IS_PROJECT_FILE = re.compile("|".join(map(fnmatch.translate, _PROJECT_FILES.split()))).match
_HAS_KEY_SUFFIX = re.compile("|".join(map(re.escape, _KEY_SUFFIXES)), re.IGNORECASE).search
_PACKAGES = ("node_modules", "site-packages")  # public code, with CA bundles that end in .pem
_MOST_ENTRIES = 500_000
_MOST_HIDDEN = 1000
_NARROW = "Choose a narrower workdir or roots, or put large folders in deny_read_paths."


class SandboxUnavailable(Exception):
    """The sandbox cannot enforce the policy here, so the command was not run."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(f"{reason} {fix}".rstrip())


class SandboxPolicy(NamedTuple):
    """A SandboxPolicy lists the real paths that a command may use. Where they nest, the deepest decides."""

    folder: str  # where the command starts
    workspace: str
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    denied: tuple[str, ...]  # the home's state and deny_read_paths, whether they exist or not
    hidden: tuple[str, ...]  # dot files, key files, sockets and pipes that were found
    home: str  # a command must not add files to it: batchcode would obey a new config.json
    network: bool
    copies: tuple[str, ...]  # the roots in the session's checkout, which `hidden` does not cover
    programs: tuple[str, ...] = ()  # folders that go first on the PATH
    expected: tuple[str, ...] = ()  # the dot files and key files of a checkout that is yet to be made

    def access(self, path: str) -> str:
        """Returns "write", "read", or "" if the command may not access the path."""
        kinds = (("", self.denied), ("", self.hidden), ("write", self.writable), ("read", self.readable))
        around = [(top, kind) for kind, tops in kinds for top in tops if within(path, top)]
        return max(around, key=lambda each: len(each[0]))[1] if around else ""

    def blocked_paths(self) -> list[str]:
        """Returns the existing paths that must be blocked although they are inside an allowed folder."""
        denied = [path for path in self.denied if os.path.exists(path) and self.access(os.path.dirname(path))]
        return [*denied, *self.hidden]

    def hiding_copies(self) -> "SandboxPolicy":
        """Returns a policy that hides the checkout's dot files and key files too."""
        own_git = _own_git(min(self.copies, key=len, default=""))
        found = _private(list(self.copies), {*self.denied, *self.copies, own_git}, self.writable)
        return self._replace(hidden=(*self.hidden, *_limited((*found, *self.expected))))


def _own_git(checkout: str) -> str:
    """Returns the agent's own repository, which need not be hidden, as batchcode never uses it."""
    return checkout and f"{checkout}/.git"


def system_folders() -> list[str]:
    return list(map(os.path.realpath, _SYSTEM.split()))


def inside(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def _limited(found: Iterable[str]) -> list[str]:
    if len(hidden := list(found)) > _MOST_HIDDEN:
        raise SandboxUnavailable(f"The roots hold more than {_MOST_HIDDEN} dot files and key files.", _NARROW)
    return hidden


def policy_of(paths: PathPolicy, network: bool, skipped: Collection[str] = ()) -> SandboxPolicy:
    """Returns the policy, which is fit to run a command only if no root is `skipped` in the search."""
    # A run makes these folders, and is judged before it has.
    own = (paths.workspace, paths.checkout, paths.start) if paths.checkout else (paths.workspace,)

    def usable(wanted: Iterable[str]) -> list[str]:
        # A root that has become a symlink since it was resolved may have been made one by a command.
        real = (path for path in dict.fromkeys(wanted) if path and os.path.realpath(path) == path)
        return [path for path in real if (path in own or os.path.exists(path)) and not paths.denies(path)]

    roots, system = usable((*paths.roots, *paths.skills)), usable(system_folders())
    if "/" in roots:
        raise SandboxUnavailable("A root is the whole file system, devices included.", _NARROW)
    if os.path.realpath(paths.workspace) != paths.workspace:
        raise SandboxUnavailable(f"A link leads to the workspace {paths.workspace}.", "Make it a folder.")
    roots = [root for root in roots if not root.lower().endswith(_KEY_SUFFIXES)]
    writable = [
        path for path in usable((*own, *paths.write_roots)) if not (in_git(path) or paths.is_read_only(path))
    ]
    home = next(os.path.dirname(path) for path in paths.denied if path.endswith("/session_index.json"))
    # Workspaces are not searched, as agents wrote what is in them.
    unsearched = (paths.workspace, f"{home}/sub_workspace")
    folders = [root for root in roots if root not in unsearched and os.path.isdir(root)]
    copies = tuple(
        root for root in folders if paths.is_screened and paths.checkout and within(root, paths.checkout)
    )
    searched = [root for root in folders if root not in copies and root not in skipped]
    hidden = _limited(
        _private(searched, {*paths.denied, *roots, *unsearched, _own_git(paths.checkout)}, writable)
    )
    secrets = [path for path in usable(_system_secrets()) if path not in roots and not inside(path, hidden)]
    hidden += secrets
    folder = paths.start if paths.start in paths.roots else paths.workspace
    denied = tuple(path for path in paths.denied if path not in paths.skills)
    policy = SandboxPolicy(
        folder, paths.workspace, (), tuple(writable), denied, tuple(hidden), home, network, copies
    )
    if paths.is_for_the_check and paths.checkout:
        roots = [root for root in roots if root != paths.original]
        policy = _with_only_the_copy(policy, paths.original, roots)
    # Shared folders are not searched either: they hold installed packages, with dot names that those need.
    every_root = dict.fromkeys((*system, *roots, *usable(paths.shared)))
    readable = [
        root
        for root in every_root
        if policy.access(root) != "write" or in_git(root) or paths.is_read_only(root)
    ]
    policy = policy._replace(readable=tuple(readable), programs=paths.programs)
    if not ((folder in own or os.path.isdir(folder)) and policy.access(folder)):
        raise SandboxUnavailable(f"Its folder, {folder}, is missing or private.", "Choose another --workdir.")
    return policy


def _with_only_the_copy(policy: SandboxPolicy, original: str, roots: Collection[str]) -> SandboxPolicy:
    """Opens every file of the checkout, and closes the user's own but for the roots inside it."""
    inner = [root for root in roots if within(root, original)]
    hidden = [path for path in policy.hidden if not within(path, original) or inside(path, inner)]
    return policy._replace(copies=(), hidden=(*hidden, *[original] * inside(original, roots)))


@functools.cache
def _system_secrets() -> list[str]:
    """Returns the private files in /etc, which a command run as root could read as their owner."""
    found = []
    for folder, folders, names in os.walk("/etc"):
        for name in (*folders, *names):
            path = f"{folder}/{name}"
            try:
                is_public = os.lstat(path).st_mode & stat.S_IROTH
            except OSError:
                continue
            if not is_public or path in _OFTEN_SECRET or name.endswith((".key", ".env")):
                found.append(path)
                if name in folders:
                    folders.remove(name)
    return found


def _private(roots: list[str], skipped: set[str], writable: Collection[str]) -> Iterator[str]:
    """Yields the paths under the roots that must be hidden, such as dot files, key files and sockets."""
    pending, seen = list(roots), 0
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except PermissionError:
            yield folder  # it could be entered, or opened up with chmod, and nobody has looked inside
            continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        if (seen := seen + len(entries)) > _MOST_ENTRIES:
            reason = f"The roots hold more than {_MOST_ENTRIES} files to look through."
            raise SandboxUnavailable(reason, _NARROW)
        for entry in entries:
            if entry.path in skipped:
                continue
            if entry.name == ".git" and entry.is_symlink() and inside(entry.path, writable):
                raise SandboxUnavailable(f"{entry.path} is a link, which a command could replace.", _NARROW)
            if entry.is_symlink():  # it is as readable as its target
                continue
            if _is_private(entry.name) or not (entry.is_dir() or entry.is_file()):
                yield entry.path
            elif entry.is_dir() and entry.name not in _PACKAGES:
                pending.append(entry.path)


def _is_private(name: str) -> bool:
    return name.lower().endswith(_KEY_SUFFIXES) or (name[0] == "." and not _IS_PROJECT_FILE(name))


def may_be_private(relative: str) -> bool:
    """Says whether a path is worth a closer look, which is too slow for every file of a large repository."""
    return "/." in f"/{relative}" or bool(_HAS_KEY_SUFFIX(relative))


def hidden_part(paths: PathPolicy, path: str) -> str:
    """Returns the dot file, dot folder or key file that a path of the checkout lies in, or "" if none."""
    above = paths.start if within(path, paths.start) else paths.checkout
    for name in filter(None, path[len(above) :].split("/")):
        if name in _PACKAGES:
            break
        above += f"/{name}"
        if _is_private(name):
            return above
    return ""
