"""The samples and pairs that rules fan out over: written inline, read from sheets, or found by a pattern."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gridflow.errors import ConfigError, did_you_mean
from gridflow.workflow.read.manifests import Manifest
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import OF_SAMPLES, Location, Undefined
from gridflow.workflow.read.schema import Pair, SampleGroup
from gridflow.workflow.read.sheets import UNNAMED_GROUP, read_groups, read_pairs
from gridflow.workflow.read.tables import check
from gridflow.workflow.read.templates import Parser, render
from gridflow.workflow.read.text import as_data
from gridflow.workflow.read.workflow import Workflow

SAMPLE_FIELDS = ("sample", "group")
PAIR_FIELDS = ("pair_id", "experiment", "tumor", "control", "normal", "experiment_type", "tumor_type")
ROW = "row"
READY = "ready"

_DISCOVERED_GROUP = "auto-discovered"

Row = dict[str, str]


@dataclass(slots=True)
class Cohort:
    """The wildcards of each row of a sample, and of each pair; `None` where the workflow has no source of them."""

    samples: list[Row] | None = None
    pairs: list[Row] | None = None
    groups: list[str] = field(default_factory=list)
    implied: frozenset[str] = frozenset()
    """The columns that no sheet has: the row's number, and the further wildcards of `sample_pattern`."""

    def only(self, names: Collection[str]) -> Cohort:
        samples = self.samples and [row for row in self.samples if row["sample"] in names]
        pairs = self.pairs and [row for row in self.pairs if any(row[key] in names for key in PAIR_FIELDS[:4])]
        return replace(self, samples=samples, pairs=pairs)

    def without(self, rows: Iterable[Row]) -> Cohort:
        dropped = {(key, row[key]) for row in rows for key in ("sample", "pair_id") if key in row}
        samples = self.samples and [row for row in self.samples if ("sample", row["sample"]) not in dropped]
        pairs = self.pairs and [row for row in self.pairs if ("pair_id", row["pair_id"]) not in dropped]
        return replace(self, samples=samples, pairs=pairs)

    def lists(self) -> dict[str, list[str]]:
        """What a rule sees as config.samples_list, config.samples_<group> and config.pairs_list."""
        lists: dict[str, list[str]] = {f"samples_{group}": [] for group in self.groups}
        for group, sample in dict.fromkeys((row["group"], row["sample"]) for row in self.samples or ()):
            lists[f"samples_{group}"].append(sample)
        if self.samples is not None or self.pairs is not None:
            paired = (row[key] for row in self.pairs or () for key in ("experiment", "control") if row[key])
            lists["samples_list"] = list(dict.fromkeys([*(row["sample"] for row in self.samples or ()), *paired]))
        if self.pairs is not None:
            lists["pairs_list"] = [row["pair_id"] for row in self.pairs]
        return lists


def find_cohort(workflow: Workflow, options: Options) -> Cohort:
    """Every sample and pair, with those that `--samples` brings."""
    header, location = workflow.header, workflow.location
    groups, pairs = list(workflow.groups), list(workflow.pairs)
    has_samples = bool(groups or header.sample_groups_file or header.sample_pattern)
    has_pairs = bool(pairs or header.pairs_file or header.pairs_pattern)
    discovered: list[SampleGroup] = []
    going_on = functools.partial(location.problems.going_on_without, "sheet")
    if any(choice.startswith("@") for choice in options.samples):
        groups = []
    else:
        if header.sample_groups_file:
            with going_on():
                groups += read_groups(_sheet(workflow, options, "sample_groups_file"))
        if header.sample_pattern:
            with going_on():
                discovered = _discovered_rows(workflow, options, {name for group in groups for name in group.samples})
            groups += discovered
    for choice in filter(names_sheet, options.samples):
        workflow.sheets.add(path := choice.partition("@")[2])
        with going_on():
            groups += read_groups(Location(location.problems, path))
        has_samples = True
    if header.pairs_file:
        with going_on():
            pairs += read_pairs(_sheet(workflow, options, "pairs_file"))
    if header.pairs_pattern:
        with going_on():
            found = _discover(workflow, options, "pairs_pattern", "pair_id")
            pairs += filter(None, (check(Pair, row, location, "workflow.pairs_pattern: ") for row in found))
    if workflow.can_grow:
        has_samples = has_pairs = True
    elif not has_samples and not has_pairs and (names := _named(options)):
        groups += filter(None, [check(SampleGroup, {"name": UNNAMED_GROUP, "samples": names}, location, "--")])
        has_samples = True
    elif (has_samples or has_pairs) and not pairs and not any(group.samples for group in groups):
        message = "no sample or pair was found: check the sheet, the pattern or the list"
        location.missing("workflow", Undefined(message, *OF_SAMPLES))
    group_names = list(dict.fromkeys(group.name for group in groups))
    spellings: dict[str, str] = {}
    for name in group_names:
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            location.warn("sample_groups", f'"{first}" and "{name}" are two groups: spell them alike if they are one')
    implied = {ROW}.union(*(group.metadata for group in discovered))
    in_sheets = (group.metadata for group in groups if not discovered or group.name != _DISCOVERED_GROUP)
    implied = implied.difference(*in_sheets, (table.name for table in workflow.values))
    cohort = Cohort(
        _sample_rows(groups, workflow, ROW in implied) if has_samples else None,
        _pair_rows(pairs, workflow, location) if has_pairs else None,
        group_names,
        frozenset(implied),
    )
    workflow.config.warn_of_replaced(cohort.lists)
    return cohort


def grow(cohort: Cohort, manifests: Sequence[Manifest], workflow: Workflow) -> Cohort:
    """With the samples and pairs that checkpoint rules have found."""
    if not manifests:
        return cohort
    samples = list(cohort.samples or ())
    known = {(row["group"], row["sample"]) for row in samples}
    pairs = {row["pair_id"]: row for row in cohort.pairs or ()}
    groups = list(cohort.groups)
    for path, reentry in manifests:
        location = Location(workflow.location.problems, path)
        name = reentry.group or next(iter(cohort.groups), _DISCOVERED_GROUP)
        metadata = next((group.metadata for group in workflow.groups if group.name == name), {})
        groups += [name] * (name not in groups)
        new = [sample for sample in reentry.sample if (name, sample) not in known]
        known.update((name, sample) for sample in new)
        samples += _sample_rows(
            [SampleGroup(name=name, samples=new, metadata=metadata)], workflow, ROW in cohort.implied
        )
        for row in _pair_rows(reentry.pairs, workflow, location):
            if pairs.setdefault(row["pair_id"], row) != row:
                location.error("reentry.pairs", f'another pair has the pair_id "{row["pair_id"]}" already: rename one')
    return Cohort(samples, list(pairs.values()), groups, cohort.implied)


def choose(cohort: Cohort, options: Options, location: Location) -> Cohort:
    """The part of the cohort that the names and `first:N` of `--samples` ask for."""
    if names := _named(options):
        known = {name for names in cohort.lists().values() for name in names}
        for name in set(names) - known:
            message = f'there is no sample "{name}"{did_you_mean(name, known)}'
            location.error("--samples", Undefined(message, *OF_SAMPLES))
        cohort = cohort.only(set(names))
    for word in _words(options):
        if word.startswith("first:"):
            if not re.fullmatch(r"[1-9][0-9]{0,8}", count := word.removeprefix("first:")):
                raise location.fatal("--samples", f'"{word}" needs a number, such as first:2')
            kept = set(list(dict.fromkeys(row["sample"] for row in cohort.samples or ()))[: int(count)])
            cohort = replace(cohort.only(kept), pairs=cohort.pairs and cohort.pairs[: int(count)])
    return cohort


def with_all_samples(options: Options) -> Options:
    """The options with a `--samples` that only adds."""
    return replace(options, samples=[f"+{one}" if one.startswith("@") else one for one in options.samples])


def names_sheet(choice: str) -> bool:
    return choice.startswith(("@", "+@"))


def wants_ready(options: Options) -> bool:
    return READY in _words(options)


def is_allowed(row: Row, workflow: Workflow) -> bool:
    """Whether the wildcards meet their constraints. An empty cell is no value, and meets any."""
    for name, expression in workflow.constraints.items():
        if (value := row.get(name)) and not re.fullmatch(expression, value):
            owner = row.get("pair_id") or row.get("sample") or value
            subject = f'"{value}"' if owner == value else f'a row of "{owner}" with "{value}"'
            workflow.location.warn(f"wildcard_constraints.{name}", f"{subject} does not match, and is left out")
            return False
    return True


def _words(options: Options) -> list[str]:
    lists = (choice for choice in options.samples if not names_sheet(choice))
    return [word.strip() for choice in lists for word in choice.split(",") if word.strip()]


def _named(options: Options) -> list[str]:
    return [word for word in _words(options) if word != READY and not word.startswith("first:")]


def _sample_rows(groups: list[SampleGroup], workflow: Workflow, is_numbered: bool) -> list[Row]:
    """Those of one sample stand together. A row that is there twice counts once, or its reads would count twice."""
    members: dict[tuple[str, str], dict[frozenset[tuple[str, str]], Row]] = {}
    for group in groups:
        shared, cells = {**group.metadata, "group": as_data(group.name)}, frozenset(group.metadata.items())
        for name in group.samples:
            members.setdefault((group.name, name), {}).setdefault(cells, {**shared, "sample": as_data(name)})
    for rows in members.values() if is_numbered else ():
        for number, row in enumerate(rows.values(), 1):
            row[ROW] = str(number)
    return [row for rows in members.values() for row in rows.values() if is_allowed(row, workflow)]


def _pair_rows(pairs: list[Pair], workflow: Workflow, location: Location) -> list[Row]:
    rows: dict[str, Row] = {}
    for pair in pairs:
        values = (pair.pair_id, *[pair.experiment] * 2, *[pair.control] * 2, *[pair.experiment_type] * 2)
        row = pair.metadata | dict(zip(PAIR_FIELDS, map(as_data, values), strict=True))
        if is_allowed(row, workflow) and rows.setdefault(pair.pair_id, row) != row:
            location.error("pairs", f'two different pairs have the pair_id "{pair.pair_id}": rename one')
    return list(rows.values())


def _setting(workflow: Workflow, key: str) -> str:
    """A path of [workflow], with config values put in."""
    try:
        pieces = Parser(workflow.config, {}).parse(getattr(workflow.header, key))
        return render([getattr(piece, "spelling", piece) for piece in pieces], {}, {})
    except ConfigError as error:
        raise workflow.location.fatal(f"workflow.{key}", error) from None


def _sheet(workflow: Workflow, options: Options, key: str) -> Location:
    if not os.path.exists(path := options.locate(_setting(workflow, key))):
        raise workflow.location.fatal(f"workflow.{key}", f"{path} does not exist: give its path from the rule file")
    workflow.sheets.add(path)
    return Location(workflow.location.problems, os.path.relpath(path))


def _discovered_rows(workflow: Workflow, options: Options, declared: set[str]) -> list[SampleGroup]:
    """The pattern's other wildcards are columns, so raw/{sample}_{lane}.fq gives a row for each lane."""
    taken = {*SAMPLE_FIELDS, *(table.name for table in workflow.values)}
    by_cells: list[tuple[Row, list[str]]] = []
    for row in _discover(workflow, options, "sample_pattern", "sample"):
        if row["sample"] not in declared:
            cells = {key: as_data(value) for key, value in row.items() if key not in taken}
            if not by_cells or by_cells[-1][0] != cells:
                by_cells.append((cells, []))
            by_cells[-1][1].append(row["sample"])
    tables = (
        {"name": _DISCOVERED_GROUP, "samples": names, "metadata": cells} for cells, names in by_cells or [({}, [])]
    )
    return list(
        filter(None, (check(SampleGroup, one, workflow.location, "workflow.sample_pattern: ") for one in tables))
    )


def _discover(workflow: Workflow, options: Options, key: str, needed: str) -> Iterator[Row]:
    """The wildcards of each file that a pattern such as raw/{sample}.fq matches."""
    pattern = os.path.normpath(_setting(workflow, key))
    parts = re.split(r"\{([A-Za-z_][A-Za-z0-9_]*)\}", pattern)
    if needed not in parts[1::2]:
        raise workflow.location.fatal(
            f"workflow.{key}", f'"{pattern}" lacks {{{needed}}}: put it where the name stands'
        )
    expression = ""
    for index, part in enumerate(parts):
        if index % 2 == 0:
            expression += re.escape(part).replace(r"\*", "[^/]*")
        else:
            allowed = workflow.constraints.get(part, "[^/]+")
            expression += f"(?P={part})" if part in parts[1:index:2] else f"(?P<{part}>{allowed})"
    wanted = re.sub(r"\*+", "*", "*".join(glob.escape(part).replace("[*]", "*") for part in parts[::2]))
    paths = sorted(glob.glob(wanted, root_dir=options.directory))
    if not paths:
        workflow.location.warn(f"workflow.{key}", f'no file matches "{pattern}" in {options.directory}')
    try:
        found = filter(None, map(re.compile(expression).fullmatch, paths))
    except re.error as error:
        raise workflow.location.fatal("wildcard_constraints", f'do not fit into "{pattern}": {error}') from None
    rows = ({name: match[name] for name in parts[1::2]} for match in found)
    return (row for row in rows if all(value and "/" not in value for value in row.values()))
