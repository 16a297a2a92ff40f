"""What the command line asks of a workflow. The checkpoint keeps it for `gridflow resume`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class Options:
    file: str
    workdir: str | None = None
    profile: str | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    withheld: Sequence[str] = ()
    """The keys of the overrides that are sensitive. The checkpoint keeps these, and not their values."""
    samples: Sequence[str] = ()
    targets: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """`cluster_*` settings, which rank above every file and variable."""
    extra_args: Sequence[str] = ()
    backend: str | None = None
    """Where jobs go, even without a profile; "auto" is wherever the site sends them."""
    for_scripts: bool = False
    """The plan is for job scripts, which run on a scheduler whatever the site config says."""
    jobs: int | None = None
    retries: int = 0
    timeout: int | None = None
    keep_going: bool = False
    rerun: bool = False
    force: Sequence[str] = ()
    touch: bool = False
    no_strict: bool = False
    skip_ref_build: bool = False
    modules: Sequence[str] = ()
    """The includes whose rules are the targets."""
    skip_env_setup: bool = False

    @property
    def script(self) -> str:
        """Whose the jobs are, for adoption."""
        return os.path.realpath(self.file)

    @property
    def home(self) -> str:
        """The rule file's folder."""
        return os.path.dirname(os.path.abspath(self.file))

    @property
    def directory(self) -> str:
        return os.path.abspath(self.workdir or self.home)

    def for_resuming(self) -> Options:
        """Without sensitive values, and without what is asked for once."""
        overrides = {key: text for key, text in self.overrides.items() if key not in self.withheld}
        return replace(self, overrides=overrides, rerun=False, force=(), touch=False)

    def locate(self, path: str) -> str:
        """A file that comes with the workflow: in the working directory if it is there, else beside the rule file."""
        in_directory = os.path.join(self.directory, path)
        return in_directory if os.path.exists(in_directory) else os.path.join(self.home, path)
