"""Has Python import from a cohort worktree in place of the user's checkout.

An editable install names the checkout in sys.path, in an import finder, or
in links, and a plain install is a copy of it. Each is led to the same place
in the worktree. Every Python of a step loads this file, so it imports
little, and suits Python 3.6 and later.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from importlib.util import spec_from_file_location
    from typing import Any, Iterable, Sequence
else:
    # This is the same function. importlib.util takes long to import.
    from _frozen_importlib_external import spec_from_file_location

# A build writes these from the git tag, and no change to the code edits them.
VERSION_MODULES = ("_version", "version", "__version__", "_version_")
BUILD_FOLDERS = ("build", "_build", "dist", "out", "target")
# Where a project keeps its packages.
SOURCE_FOLDERS = ("src", "", "lib", "python")
# These options have pip write elsewhere than in its own environment.
ELSEWHERE = ("--target", "-t", "--prefix", "--root", "--python", "--dry-run")


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _lines(path: str) -> "list[str]":
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def _names(folder: str) -> "list[str]":
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_older(path: str, time: float) -> bool:
    """Whether a module, or all of a package, is unchanged since then."""
    if not os.path.exists(path) or os.path.getctime(path) > time:
        return False
    names = [name for name in _names(path) if name != "__pycache__"]
    return all(_is_older(os.path.join(path, name), time) for name in names)


def _is_ignored(checkout: str, path: str) -> bool:
    import subprocess

    env = {
        name: value for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    command = ["git", "-C", checkout, "check-ignore", "--quiet", path]
    null = subprocess.DEVNULL
    try:
        return subprocess.call(command, env=env, stdin=null, stderr=null) == 0
    except OSError:
        return False


class Worktree:
    """Maps the paths of the repository's other working trees to this one."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, "paths"), "rb") as file:
            paths = os.fsdecode(file.read()).split("\0")
            self.made_at = os.fstat(file.fileno()).st_mtime
        self.top, self.repository, self.state = paths
        self.checkouts = set()  # type: set[str]
        # The source of each module that a plain install has copied.
        self.copies = {}  # type: dict[str, str]
        self.known = {}  # type: dict[str, str | None]

    def is_checkout(self, folder: str) -> bool:
        git_dir = os.path.join(folder, ".git")
        for line in _lines(git_dir)[:1]:
            git_dir = os.path.join(folder, line.partition("gitdir: ")[2])
        git_dir = os.path.realpath(git_dir)
        linked = os.path.join(self.repository, "worktrees")
        return git_dir == self.repository or os.path.dirname(git_dir) == linked

    def checkout_of(self, path: str) -> "str | None":
        """The working tree that has this real path among its sources."""
        if path not in self.known:
            parent, name = os.path.split(path)
            is_installed = (
                name in ("site-packages", "dist-packages")
                or name.startswith("__editable__.")
                or path == os.path.realpath(sys.base_prefix)
                or os.path.exists(os.path.join(path, "pyvenv.cfg"))
            )
            if path in (self.top, self.state, parent):
                self.known[path] = None
            elif self.is_checkout(path):
                self.known[path] = path
            else:
                found = None if is_installed else self.checkout_of(parent)
                self.known[path] = found
        return self.known[path]

    def folder(self, path: str) -> str:
        """The folder to use in place of this one. It may not exist."""
        real = os.path.realpath(path)
        checkout = self.checkout_of(real) if os.path.isabs(path) else None
        if checkout is None:
            return path
        inner = os.path.relpath(real, checkout)
        twin = os.path.normpath(os.path.join(self.top, inner))
        if not _names(twin) and self.is_dependency(checkout, inner):
            return path
        self.checkouts.add(checkout)
        return twin

    def is_dependency(self, checkout: str, inner: str) -> bool:
        """Whether the worktree lacks it because the repository does."""
        parts = inner.split(os.sep)
        for count in range(1, len(parts) + 1):
            if os.path.exists(os.path.join(checkout, *parts[:count], ".git")):
                return True
        return parts[0] not in BUILD_FOLDERS and _is_ignored(checkout, inner)

    def spec(self, spec: "ModuleSpec") -> "ModuleSpec | None":
        """The module to load in place of this one, unless it is deleted."""
        if not spec.has_location or spec.origin is None:
            return self.namespace(spec)
        if spec.origin in self.copies:
            twin, name = os.path.split(self.copies[spec.origin])
        else:
            folder, name = os.path.split(os.path.realpath(spec.origin))
            twin = self.folder(folder)
            if twin == folder:
                return spec
        stem = name.partition(".")[0]
        base = twin if stem == "__init__" else os.path.join(twin, stem)
        package = os.path.join(base, "__init__.py")
        for file in (package, os.path.join(twin, name), base + ".py"):
            if os.path.isfile(file):
                return spec_from_file_location(spec.name, file)
        return None

    def namespace(self, spec: "ModuleSpec") -> "ModuleSpec | None":
        # Python's own kind of list reads the parent, which is loaded by now.
        folders = list(spec.submodule_search_locations or ())
        twins = [self.folder(folder) for folder in folders]
        if twins == folders:
            return spec
        spec.submodule_search_locations = twins
        return spec if any(map(os.path.isdir, twins)) else None

    def note_copies(self, info: str) -> None:
        """Takes in an installed distribution, if it is this project's."""
        origin = "".join(_lines(os.path.join(info, "direct_url.json")))
        is_editable = '"editable":true' in origin.replace(" ", "")
        if is_editable or '"dir_info"' not in origin:
            return
        import json
        from urllib.parse import unquote, urlparse

        try:
            url = json.loads(origin)["url"]
        except (ValueError, KeyError):
            return
        project = os.path.realpath(unquote(urlparse(url).path))
        twin = self.folder(project)
        if not _within(twin, self.top):
            return
        record = os.path.join(info, "RECORD")
        files = [line.rsplit(",", 2)[0] for line in _lines(record)]
        files = [file for file in files if file.endswith(".py")]
        for top in {file.split("/")[0] for file in files} - {".."}:
            roots = [
                os.path.join(twin, it) for it in SOURCE_FOLDERS
                if os.path.exists(os.path.join(project, it, top))
                or os.path.exists(os.path.join(twin, it, top))
            ]
            if not roots:
                continue
            # A check may well install the worktree, to test what it builds.
            source = os.path.join(roots[0], top)
            if twin == project and _is_older(source, os.path.getmtime(record)):
                continue
            for file in files:
                if file.split("/")[0] == top:
                    copy = os.path.join(os.path.dirname(info), file)
                    self.copies[copy] = os.path.join(roots[0], file)

    def owns_environment(self) -> bool:
        prefix = os.path.realpath(sys.prefix)
        if _within(prefix, self.top) or _within(prefix, self.state):
            return True
        config = os.path.join(prefix, "pyvenv.cfg")
        is_venv = os.path.exists(config)
        return is_venv and os.path.getmtime(config) > self.made_at

    def is_named_by(self, words: "Sequence[str]") -> bool:
        """Whether these arguments of `pip install` install the worktree."""
        for before, word in zip([""] + list(words), words):
            if before in ("-r", "--requirement"):
                listed = " ".join(
                    line.partition("#")[0] for line in _lines(word)
                )
                if any(map(self.is_project, listed.split())):
                    return True
            elif self.is_project(word):
                return True
        return False

    def is_project(self, word: str) -> bool:
        for prefix in ("--editable=", "-e", "file://", "file:"):
            if word.startswith(prefix):
                word = word[len(prefix):]
        path = word.partition("[")[0]
        files = ("pyproject.toml", "setup.py")
        return (
            path != ""
            and _within(os.path.realpath(path), self.top)
            and any(os.path.exists(os.path.join(path, it)) for it in files)
        )


class LastResort:
    """Finds what an install has written among the checkout's sources."""

    def __init__(self) -> None:
        self.metadata_folders = []  # type: list[str]
        self.reported = set()  # type: set[str]

    def find_spec(
        self,
        name: str,
        path: "Sequence[str] | None" = None,
        target: object = None,
    ) -> "ModuleSpec | None":
        module = name.rpartition(".")[2]
        for checkout in sorted(_tree.checkouts):
            for folder in path or ():
                if not _within(folder, _tree.top):
                    continue
                source = checkout + folder[len(_tree.top):]
                for entry in _names(source):
                    parts = entry.split(".")
                    if parts[0] != module or parts[-1] not in ("py", "so"):
                        continue
                    file = os.path.join(source, entry)
                    if _is_ignored(checkout, file):
                        return self.generated(name, file)
        return None

    def generated(self, name: str, file: str) -> "ModuleSpec | None":
        if name.rpartition(".")[2] in VERSION_MODULES:
            return spec_from_file_location(name, file)
        if file not in self.reported:
            self.reported.add(file)
            sys.stderr.write(
                "cohort: git ignores " + file + ", so the worktree lacks it; "
                "have the set-up build it, or list it in .worktreeinclude\n"
            )
        return None

    def find_distributions(self, context: "Any" = None) -> "Iterable[Any]":
        if not self.metadata_folders:
            return ()
        if context is not None and context.path is not sys.path:
            return ()
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        own = DistributionFinder.Context(
            name=getattr(context, "name", None), path=self.metadata_folders
        )
        return MetadataPathFinder.find_distributions(own)

    def invalidate_caches(self) -> None:
        pass


def _wrap(finder: "Any") -> None:
    find = getattr(finder, "find_spec", None)
    if find is None or getattr(find, "__module__", None) == __name__:
        return

    original: "Any" = find

    def find_spec(*args: "Any", **options: "Any") -> "ModuleSpec | None":
        spec = original(*args, **options)
        return None if spec is None else _tree.spec(spec)

    is_class = isinstance(finder, type)
    finder.find_spec = staticmethod(find_spec) if is_class else find_spec


def _has_linked_sources(entry: str) -> bool:
    """setuptools has its own entry for links and namespaces. flit links."""
    if os.path.basename(entry).startswith("__editable__."):
        return True
    if not entry.endswith("-packages"):
        return False
    paths = (os.path.join(entry, name) for name in _names(entry))
    links = filter(os.path.islink, paths)
    return any(_tree.checkout_of(os.path.realpath(link)) for link in links)


def _has_metadata(folder: str) -> bool:
    return any(name.endswith(".egg-info") for name in _names(folder))


def _redirect_imports() -> None:
    entries = []  # type: list[str]
    for entry in sys.path:
        twin = _tree.folder(entry)
        if twin != entry and _has_metadata(entry) and not _has_metadata(twin):
            if entry not in _last_resort.metadata_folders:
                _last_resort.metadata_folders.append(entry)
        # Duplicates stay, since pip isolates a build by counting entries.
        entries.append(twin)
    sys.path[:] = entries

    for entry in entries:
        if entry.endswith("-packages"):
            for name in _names(entry):
                if name.endswith(".dist-info"):
                    _tree.note_copies(os.path.join(entry, name))

    for finder in list(sys.meta_path):
        module = getattr(finder, "__module__", "")
        if module == "_frozen_importlib_external":
            if _tree.copies or any(map(_has_linked_sources, entries)):
                _wrap(finder)
        elif module not in ("_frozen_importlib", "_distutils_hack", __name__):
            _wrap(finder)
    # An editable install's finder may have been added since the last call.
    finders = sys.meta_path
    finders[:] = [finder for finder in finders if finder is not _last_resort]
    finders.append(_last_resort)


def _arguments() -> "list[str]":
    # sys.argv lacks the name of the module that -m runs.
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    # Before Python 3.10 only the C API has them, and ctypes is slow to load.
    given: "list[str]" = getattr(sys, "argv", [])
    if given and not {"install", "develop"} & set(given):
        return given
    try:
        import ctypes

        get_arguments = ctypes.pythonapi.Py_GetArgcArgv
    except (ImportError, AttributeError):
        # A module that is told to install something is most likely pip.
        return ["pip" if word == "-m" else word for word in given]
    count = ctypes.c_int()
    words = ctypes.POINTER(ctypes.c_wchar_p)()
    get_arguments(ctypes.byref(count), ctypes.byref(words))
    return [str(words[index]) for index in range(count.value)]


def _installs_worktree(words: "Sequence[str]") -> bool:
    names = [os.path.basename(word).rstrip("0123456789.") for word in words]
    if any(word.partition("=")[0] in ELSEWHERE for word in words):
        return False
    if "setup.py" in names[:3]:
        installs = "develop" in words or "install" in words
        return installs and _tree.is_project(".")
    if not {"pip", "-mpip", "__pip-runner__.py"}.intersection(names[:5]):
        return False
    if "install" not in words:
        return False
    return _tree.is_named_by(words[words.index("install") + 1:])


def install(folder: str) -> None:
    """Call this again whenever more .pth files have been read."""
    global _tree
    seen = _tree.checkouts
    _tree = Worktree(folder)
    # An earlier call has taken their paths out of sys.path.
    _tree.checkouts |= seen
    _redirect_imports()
    if _installs_worktree(_arguments()) and not _tree.owns_environment():
        sys.stderr.write(
            "cohort: this would install the worktree into " + sys.prefix
            + ", which is not the worktree's own. Leave the install out if "
            "the project is installed there in editable mode. Otherwise write "
            "`python3 -m venv .venv && .venv/bin/pip install -e .`\n"
        )
        sys.stderr.flush()
        # Python would report SystemExit here as a crash of its start-up.
        os._exit(1)


_tree = Worktree(os.path.dirname(os.path.abspath(__file__)))
_last_resort = LastResort()
