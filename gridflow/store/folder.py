"""The layout and the version of `.gridflow/`. docs/state.md describes both."""

from __future__ import annotations

import os

from gridflow.errors import ConfigError
from gridflow.model.settings import Settings
from gridflow.store.files import read_text, replace_file

FORMAT = 1


class StateFolder:
    def __init__(self, directory: str | os.PathLike[str], settings: Settings) -> None:
        self.path = os.path.abspath(os.path.join(directory, os.path.expanduser(settings.state_dir)))
        self.settings = settings
        self.cache = f"{self.path}/cache"
        self.drivers = f"{self.path}/drivers"
        self.history = f"{self.path}/history"
        self.open = f"{self.path}/open"

    def home(self, driver: str) -> str:
        return f"{self.drivers}/{driver}"

    def check_format(self) -> bool:
        """Whether the folder exists. Raises `ConfigError` if it is not one that this release can read."""
        found = read_text(f"{self.path}/FORMAT")
        if found and found.strip() != str(FORMAT):
            raise ConfigError(
                f"{self.path} has format {found.strip()[:20]!r}, and this gridflow reads format {FORMAT}: "
                "upgrade gridflow, or choose another folder with cluster_state_dir"
            )
        return bool(found)

    def create(self) -> None:
        try:
            is_marked = self.check_format()
            # Private, because job scripts hold the user's environment.
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            for folder in (self.cache, self.drivers, self.history, self.open):
                os.makedirs(folder, exist_ok=True)
            if not is_marked:
                replace_file(f"{self.path}/FORMAT", f"{FORMAT}\n")
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> OSError:
        advice = "make room, or name a folder that the nodes share in cluster_state_dir"
        return OSError(error.errno, f"cannot write to the state folder {self.path} ({error.strerror}): {advice}")
