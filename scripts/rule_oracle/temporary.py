"""Which temporary files a run must leave, which it must remove, and when it may make them again."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Literal

from scripts.oracle.judge import Fault
from scripts.rule_oracle import paths
from scripts.rule_oracle.model import Files, Instance, Model
from scripts.rule_oracle.workflow import Rule


class Temporaries:
    def __init__(
        self, model: Model, wanted: Collection[Instance], target: Rule | None, by_hand: Collection[str] = ()
    ) -> None:
        """`by_hand` has the tags of the instances whose files a person has had a hand in."""
        self._model, self._wanted, self._target, self._by_hand = model, wanted, target, by_hand
        self._fates = {each: self._fate(each) for each in wanted if _files(each)}

    def restored(self, found: Files) -> Files:
        """With the files put back that may have gone."""
        makers = [maker for maker, fate in self._fates.items() if fate != "stays"]
        return {file: text for maker in makers for file, text in _files(maker).items()} | found

    def check_gone(self, found: Files) -> Iterator[Fault]:
        for maker, fate in self._fates.items():
            if fate == "goes" and (files := _files(maker).keys() & found):
                yield Fault("a temporary file stayed", min(files))

    def check_against(self, clean: Files, found: Files) -> Iterator[Fault]:
        """What the model leaves open, a whole run must still leave as a clean run does."""
        if len(self._wanted) < len(self._model.instances) or self._has_failures:
            return
        for maker in (maker for maker in self._fates if maker.tag not in self._by_hand):
            here, there = (sorted(filter(maker.is_temporary, files)) for files in (found, clean))
            if here and not there:
                yield Fault("a temporary file stayed", f"{here[0]}, which a clean run removes")
            if there and not here:
                yield Fault("wrong file", f"{there[0]} is missing, and a clean run keeps it")

    def is_needed_again(self, maker: Instance, before: Files, after: Files, started: Collection[str]) -> bool:
        """Whether a file that had gone before the run was a reason to run its maker."""
        if not (gone := maker.files.keys() - before.keys()):
            return False
        if not all(map(maker.is_temporary, gone)):
            return True
        owners = {tag.partition("+")[0] for tag in started}
        is_read = any(reader.tag in owners or reader.state == "blocked" for reader in self._readers(maker))
        return is_read or (self._fates[maker] != "goes" and not gone.isdisjoint(after))

    @property
    def _has_failures(self) -> bool:
        return any(each.state == "failed" for each in self._model.instances)

    def _fate(self, maker: Instance) -> Literal["stays", "goes", "either"]:
        rule, readers = maker.rule, self._readers(maker)
        is_named = self._target and self._target.key == rule.key
        if maker.tag in self._by_hand or (is_named and rule.temporary == "extra"):
            return "either"
        if is_named or (rule.temporary == "all" and not readers) or any(each.state == "failed" for each in readers):
            return "stays"
        left_out = (each.rule for each in self._model.instances if each not in self._wanted)
        if any(each.splits_files or each.makes == "findings" for each in left_out):
            return "either"
        # A reader that the run leaves out may have completed earlier.
        if rule.is_target or self._has_failures or any(reader not in self._wanted for reader in readers):
            return "either"
        return "either" if rule.temporary == "all" and all(each.state == "skipped" for each in readers) else "goes"

    def _readers(self, maker: Instance) -> list[Instance]:
        files = _files(maker)
        return [
            each
            for each in self._model.instances
            if maker in each.named or any(paths.covers(path, file) for path in each.sought for file in files)
        ]


def check_none_missed(missed: Collection[str], model: Model) -> Iterator[Fault]:
    for file in (file for maker in model.instances for file in _files(maker)):
        if any(paths.covers(path, file) for path in missed):
            yield Fault("a reader missed a temporary file", file)


def _files(maker: Instance) -> Files:
    return {file: text for file, text in maker.files.items() if maker.is_temporary(file)}
