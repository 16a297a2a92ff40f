"""The files that an instance's inputs stand for, and how leftovers are kept from its command."""

from __future__ import annotations

import functools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gridflow.store.disks import refresh
from gridflow.workflow.plan.model import Instance, Plan, Step, comes_after, digest, steps_before
from gridflow.workflow.read.quoting import Quoting, gaps_between
from gridflow.workflow.read.text import GLOB_PART, Folders, Glob, as_glob, matches, parents, path_key, quote
from gridflow.workflow.run.leftovers import Leftovers
from gridflow.workflow.run.stamps import FOLDER, Stamps
from gridflow.workflow.run.temporary import Temporaries
from gridflow.workflow.run.walk import walk

Version = int | str | None
"""That of a file, a digest of those of a folder's or a glob's files, or `None` for nothing."""

_WORD = re.compile(r"(?<![^\s<(])[\w@%+:,./*?\[\]-]+(?![^\s;&|<>)])")
# A quoted dot is more often a pattern, and one that begins a command is the shell's `source`.
_ARGUMENT = re.compile(r"""(?<=[^\s;&|(])(?:[ \t]+|=)(?:(["'])([^"'\n]{2,})\1|([\w@%+:,./-]+))(?![^\s;&|<>)`])""")
_WRITTEN_TO = re.compile(r"\bmkdir\s[^;&|\n]*|\s(?:-o|--out[\w-]*)[\s=]+[^\s;&|]+")
_VARIABLES = re.compile(r"(?<![^\s;&|(])(?:for[ \t]+\w+(?=\s+in\s)|while\s+(?:IFS=\S*\s+)?read(?:[ \t]+-?\w+)+)")


@dataclass(slots=True)
class Listing:
    """What a glob or a folder stands for."""

    files: dict[str, bool] = field(default_factory=dict)
    """By `path_key`, whether each is an empty folder."""
    version: str | None = None
    """Worked out when it is first asked for, since that may read files."""
    versions: dict[str, int] = field(default_factory=dict)
    """Those of the files, from which `version` was worked out."""
    matches: list[str] = field(default_factory=list)
    """As the glob spells them."""
    ignored: list[str] = field(default_factory=list)
    """The matches that a clean run would not have."""
    in_the_way: list[str] = field(default_factory=list)
    """Such files inside a folder."""
    newest: int | None = None
    is_read: bool = False


class Inputs:
    def __init__(self, plan: Plan, stamps: Stamps, leftovers: Leftovers, temporaries: Temporaries) -> None:
        self._plan, self._stamps, self._leftovers, self._temporaries = plan, stamps, leftovers, temporaries
        self._directory = plan.directory
        self._listings: dict[tuple[Step, str], Listing] = {}
        """All that may write there comes before the first of a step's instances, so one look serves them all."""
        self._source_folders: dict[Step, Folders] = defaultdict(dict)
        self._made_folders: Folders = {}

    def job_has_ended(self) -> None:
        self._made_folders.clear()

    def forget_listings(self) -> None:
        """A look before an instance's turn must not stand in for the look at its turn."""
        self._listings.clear()
        self._made_folders.clear()
        self._source_folders.clear()

    def versions(self, instance: Instance, may_read: bool = True) -> list[Version]:
        return [self.version(instance.step, path, may_read) for path in (*instance.inputs, *instance.watched)]

    def version(self, step: Step, path: str, may_read: bool = True) -> Version:
        """Only an instance that has to run anyway may do without reading: a touched file then counts as changed."""
        if type(path) is not Glob and (step, path) not in self._listings:
            key = path_key(path, self._directory)
            if key in self._leftovers.files:
                return None
            stamp = self._stamps.look(key, may_read) or self._temporaries.stamp(key)
            if stamp.size != FOLDER if stamp else not self._is_gone_folder(key):
                return stamp.version if stamp else None
        listing = self.listing(step, path)
        if listing.matches and not listing.version:
            stamps = (
                (key, None if is_folder else self._stamps.look(key, may_read) or self._temporaries.stamp(key))
                for key, is_folder in listing.files.items()
            )
            listing.versions = {key: stamp.version if stamp else 0 for key, stamp in stamps}
            listing.version = digest(repr(sorted(listing.versions.items())))
        return listing.version

    def stands_for_nothing(self, step: Step, path: str) -> bool:
        if listing := self._listed(step, path):
            return not listing.matches
        key = path_key(path, self._directory)
        return key in self._leftovers.files or not (self._stamps.status(key) or self._temporaries.stamp(key))

    def missing(
        self, instance: Instance, looks_again: bool = False, is_excused: Callable[[str], bool] = lambda path: False
    ) -> str | None:
        """The first input that stands for nothing. Under NFS, only a second look may find a new file."""
        for path in instance.inputs:
            if self.stands_for_nothing(instance.step, path) and not is_excused(path):
                if not looks_again:
                    return path
                self.look_again(instance.step, path)
                if self.stands_for_nothing(instance.step, path):
                    return path
        return None

    def look_again(self, step: Step, path: str) -> None:
        refresh(os.path.dirname(os.path.join(self._directory, GLOB_PART.split(path)[0])))
        self._listings.pop((step, path), None)
        self._source_folders.pop(step, None)
        self._made_folders.clear()

    def exists(self, step: Step, path: str) -> bool:
        """For `file_exists`, as it would be at this step of a clean run."""
        key = path_key(path or ".", self._directory)
        is_there = bool(self._stamps.status(key) or self._temporaries.stamp(key))
        return is_there and not (self._leftovers.hides(key) or self._is_made_later(step, key))

    def newest(self, instance: Instance) -> int:
        times = [0]
        for path in (path for path in (*instance.inputs, *instance.watched) if path not in instance.marks.ancient):
            if listing := self._listed(instance.step, path):
                if listing.newest is None:
                    files = (key for key, is_folder in listing.files.items() if not is_folder)
                    listing.newest = max(map(self._modified, files), default=0)
                times.append(listing.newest)
            else:
                times.append(self._modified(path_key(path, self._directory)))
        return max(times)

    def size(self, instance: Instance) -> int:
        """In bytes, of the inputs that are its own."""
        keys: dict[str, object] = {}
        for path in instance.varying_inputs:
            listing = self._listed(instance.step, path)
            keys.update(listing.files if listing else {path_key(path, self._directory): False})
        return sum(max(stamp.size, 0) for stamp in filter(None, map(self._stamps.known.get, keys)))

    def read_by(self, instance: Instance) -> list[Collection[str]]:
        """The keys of the files that it reads, in groups that can be large and shared."""
        paths = (*instance.inputs, *instance.watched)
        listed = [listing.files for path in paths if (listing := self._listed(instance.step, path))]
        return [{path_key(path, self._directory) for path in paths}, *listed]

    def read_soon(self, instance: Instance) -> None:
        for path in (*instance.inputs, *instance.watched):
            if not (listing := self._listed(instance.step, path)):
                self._stamps.read_soon([path_key(path, self._directory)])
            elif not listing.is_read:
                listing.is_read = True
                self._stamps.read_soon(listing.files)

    def in_the_way(self, instance: Instance, will_match: Callable[[str], bool] = lambda glob: False) -> list[str]:
        """The leftovers that cannot be kept from its command."""
        found = []
        for path in (*instance.inputs, *instance.watched):
            if type(path) is not Glob and (key := path_key(path, self._directory)) in self._leftovers.files:
                found.append(key)
            elif listing := self._listed(instance.step, path):
                found += listing.in_the_way
                if listing.ignored and not ((listing.matches or will_match(path)) and _can_hide(path, instance)):
                    found += [path_key(match, self._directory) for match in listing.ignored]
        if self._leftovers.files:
            found += self._in_named_folders(instance)
        return list(dict.fromkeys(found))

    def ignored(self, instance: Instance) -> list[str]:
        """What the shell has to leave out of its globs, those that are no declared input included."""
        globs = [path for path in instance.inputs if type(path) is Glob]
        if self._leftovers.files or self._leftovers.folders:
            words = {word for word in _WORD.findall(instance.command()) if GLOB_PART.search(word)}
            # A word with no name in it is more often a sign of awk or of arithmetic.
            named = (word for word in sorted(words) if re.search(r"\w", word) and word not in instance.products)
            globs += [as_glob(word) for word in named if word not in globs and self._may_match_leftover(word)]
        listings = (self.listing(instance.step, glob) for glob in globs)
        found = [match for listing in listings for match in listing.ignored]
        if isolation := instance.step.isolation:
            found += [isolation.input(match) for match in found]
        return list(dict.fromkeys(found))

    def listing(self, step: Step, path: str) -> Listing:
        if (listing := self._listings.get((step, path))) is None:
            listing = self._listings[step, path] = Listing()
            is_made = type(path) is Glob and any(self._plan.outputs.overlapping(path))
            found = matches(path, self._directory, self._made_folders if is_made else self._source_folders[step])
            gone: dict[str, dict[str, bool]] = defaultdict(dict)
            for root, key, is_folder in self._temporaries.gone_from(path):
                gone[root][key] = is_folder
            if gone:
                start = path[: max(path.find(path_key(path, self._directory)), 0)]
                there = {path_key(match, self._directory) for match in found}
                found = sorted([*found, *(start + root for root in gone if root not in there)])
            for match in found:
                self._add(listing, step, match, gone.get(path_key(match, self._directory), {}) if gone else {})
            if type(path) is not Glob:
                listing.in_the_way += [path_key(match, self._directory) for match in listing.ignored]
                listing.ignored = []
        return listing

    def _in_named_folders(self, instance: Instance) -> list[str]:
        """A command that names a folder, as `multiqc results` does, can read more there than its rule declares."""
        globs = [path for path in instance.inputs if type(path) is Glob]
        keys = [path_key(one, self._directory) for glob in globs for one in self.listing(instance.step, glob).ignored]
        gathers = bool(instance.needs) and not any(name in instance.wildcards for name in ("sample", "pair_id"))
        if not (keys or gathers) or instance in self._plan.held:
            return []
        words = {path_key(word, self._directory) for word in _named_paths(instance.command())}
        folders = words.difference(path_key(path, self._directory) for path in instance.products)
        if gathers:
            # Most words are no folder, and a look at each leftover for each instance would add up.
            known = (self._plan.outputs.folders, self._plan.logs.folders, self._leftovers.folders, (".",))
            folders = {folder for folder in folders if any(folder in of for of in known)}
            keys += self._leftovers.files if folders else ()
        inside = (key for key in keys if not folders.isdisjoint((".", *parents(key))))
        # A job of this run may have had one set aside.
        return [key for key in inside if os.path.lexists(self._stamps.path(key))]

    def _listed(self, step: Step, path: str) -> Listing | None:
        """`None` for a path that is neither a glob nor a folder."""
        if type(path) is Glob or (step, path) in self._listings:
            return self.listing(step, path)
        key = path_key(path, self._directory)
        if key in self._leftovers.files:
            return None
        status = self._stamps.status(key)
        is_folder = stat.S_ISDIR(status.st_mode) if status else self._is_gone_folder(key)
        return self.listing(step, path) if is_folder else None

    def _is_gone_folder(self, key: str) -> bool:
        stamp = self._temporaries.stamp(key)
        return stamp.size == FOLDER if stamp else any(self._temporaries.gone_from(key))

    def _modified(self, key: str) -> int:
        if status := self._stamps.status(key):
            return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else 0
        return stamp.modified if (stamp := self._temporaries.stamp(key)) else 0

    def _add(self, listing: Listing, step: Step, match: str, gone: Mapping[str, bool]) -> None:
        root = path_key(match, self._directory)
        entries = [(root, is_folder := gone.get(root, bool(gone)) or os.path.isdir(self._stamps.path(root)))]
        if is_folder:
            entries += walk(root, self._directory, through_links=True)
        entries += [entry for entry in gone.items() if entry[0] != root]
        hidden = dict.fromkeys(self._hidden(entries))
        if root in hidden:
            listing.ignored.append(match)
            return
        if not is_folder and self._is_made_later(step, root):
            return
        listing.matches.append(match)
        listing.in_the_way += [key for key in hidden if key not in self._leftovers.folders] or hidden
        filled = {key.rpartition("/")[0] for key, _ in entries}
        for key, is_folder in entries:
            if key in hidden or self._is_made_later(step, key):
                continue
            # Files speak for their folders, and those of outputs are made before their time.
            if not (
                is_folder and (key in filled or key in self._plan.outputs.folders or key in self._plan.logs.folders)
            ):
                listing.files[key] = is_folder

    def _hidden(self, entries: Sequence[tuple[str, bool]]) -> Iterator[str]:
        """A leftover's folder goes with it, unless it holds something else."""
        leftovers = self._leftovers
        needed: set[str] = set()
        hidden: set[str] = set()
        for key, _ in entries:
            if leftovers.hides(key) or key.rpartition("/")[0] in hidden:
                hidden.add(key)
                yield key
            elif key not in leftovers.folders and key.rpartition("/")[0] not in needed:
                needed.update(parents(key))
        yield from (key for key, _ in entries if key in leftovers.folders and key not in needed)

    def _is_made_later(self, step: Step, key: str) -> bool:
        """Whether a clean run need not have the file yet when the step starts."""
        plan, stamp = self._plan, self._stamps.known.get(key)
        if writer := plan.logs.by_key.get(key):
            return writer.step is step or not comes_after(step, writer.step, self._steps_before)
        maker = plan.outputs.by_key.get(key) or (plan.by_name.get(stamp.owner or "") if stamp else None)
        is_found_folder = key in plan.outputs.by_key and os.path.isdir(self._stamps.path(key))
        return maker is not None and maker.step in step.unordered and not is_found_folder

    def _may_match_leftover(self, word: str) -> bool:
        folder = os.path.dirname(path_key(GLOB_PART.split(word)[0] + "x", self._directory))
        return not folder or any(folder in parents(key) for key in (*self._leftovers.files, *self._leftovers.folders))

    @functools.cached_property
    def _steps_before(self) -> dict[Step, set[Step]]:
        return steps_before(self._plan.by_name.values())


def ignoring(paths: Sequence[str]) -> str:
    """Bash that leaves the paths out of every glob. The shell still expands those, so the order is a clean run's."""
    patterns = ":".join(re.sub(r"[^\w./-]", r"\\\g<0>", path) for path in paths)
    return f"GLOBIGNORE={quote(patterns)}; shopt -u dotglob; " if paths else ""


def _named_paths(command: str) -> list[str]:
    """The words that may be a folder which is read."""
    return [quoted or bare for _, quoted, bare in _ARGUMENT.findall(_WRITTEN_TO.sub(" ", _VARIABLES.sub(" ", command)))]


def _can_hide(glob: str, instance: Instance) -> bool:
    """Whether only this shell, or the rule's split, expands the glob. A program that does would find every file."""
    spelled = instance.step.isolation.input(glob) if instance.step.isolation else glob
    spellings = "|".join(map(re.escape, {quote(spelled), str(spelled)}))
    parts = re.split(spellings, instance.command())
    if len(parts) == 1:
        return glob == instance.step.splits
    quotings = [gap.quoting for gap in gaps_between(parts)]
    are_words = all(re.search(r"[\s<(]\Z", before) for before in parts[:-1]) and all(
        re.match(r"[\s;&|<>)`]|\Z", after) for after in parts[1:]
    )
    return are_words and Quoting.NONE in quotings and set(quotings) <= {Quoting.NONE, Quoting.COMMENT}
