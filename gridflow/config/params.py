"""The one shared dict of parameters, kept in step with its sources and with the program's changes to it."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from gridflow.config.layers import PREFIX, Layer, make_layer, parse_settings
from gridflow.config.notices import warn_once
from gridflow.config.sources import BUILT_IN, Choice, Sources, current_directory, find_sources, merge
from gridflow.config.variables import current_variables, interned
from gridflow.errors import ConfigError
from gridflow.model import Variables
from gridflow.model.settings import PARSERS, Settings, is_unset

CHANGED = "get_params()"

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_WATCHED = (*PARSERS, "tmpdir", "work_dir")


class Params(dict[Any, Any]):
    is_lenient = False

    def __missing__(self, key: Any) -> str:
        if not self.is_lenient:
            raise KeyError(key)
        return ""


@dataclasses.dataclass(frozen=True)
class Config:
    """The configuration at one moment."""

    params: Mapping[Any, Any]
    """The shared dict itself."""
    values: Mapping[Any, Any]
    sources: Mapping[Any, str]
    directory: str
    variables: Variables

    @functools.cached_property
    def settings(self) -> Settings:
        """Parsed late, so that `get_params` can still be called to put a bad value right."""
        return _settings_of(self.values, self.sources)

    def settings_with(self, call: Mapping[str, Any]) -> Settings:
        return _replaced(self.settings, tuple(parse_settings(call, None).items())) if call else self.settings


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.params = Params()
        self.start_afresh(Choice())

    def start_afresh(self, choice: Choice) -> None:
        self.choice = choice
        self.params.clear()
        self._loaded: dict[Any, Any] = {}
        self._section: dict[str, Any] = {}
        self._changes: dict[Any, Any] = {}
        self._seen: tuple[Sources, list[Any], Any] | None = None

    def config(self) -> Config:
        now = find_sources(self.choice, current_variables())
        with self.lock:
            if self._seen != (now, list(map(self.params.get, _WATCHED)), self.params.get("cluster")):
                self._load(now)
            return self._config

    def changes(self) -> dict[Any, Any]:
        """What the program has set in the dict, in either spelling of a setting."""
        changes = {key: value for key, value in self._changes.items() if key in self.params}
        section = make_layer(CHANGED, {"cluster": self.params.get("cluster")}, "").values
        changes.update(item for item in section.items() if item[1] != self._section.get(item[0].removeprefix(PREFIX)))
        for key, value in list(self.params.items()):
            if key != "cluster" and (key not in self._loaded or not _is_same(value, self._loaded[key])):
                changes[key] = value
        return changes

    def _load(self, now: Sources) -> None:
        # Files first: a change that another thread makes while they are being read must not be lost.
        layers = now.layers()
        changes = self.changes()
        values, sources = merge([*layers, Layer(CHANGED, changes)])
        values.update(changes)
        # Other threads read the dict without the lock, so it is never empty in between.
        self.params.update(values)
        for key in self._loaded.keys() - values.keys():
            self.params.pop(key, None)
        self._section = {key.removeprefix(PREFIX): values[key] for key in values if str(key).startswith(PREFIX)}
        section = self.params.setdefault("cluster", {})
        section.update(self._section)
        for key in section.keys() - self._section.keys():
            del section[key]
        self._loaded = {key: dict(value) if type(value) is dict else value for key, value in values.items()}
        self._changes = changes
        self._config = Config(self.params, values, sources, now.directory, now.variables)
        self._seen = (now, list(map(self.params.get, _WATCHED)), dict(section))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a spawned worker unpickles this, and there it stands for the worker's own state."""
        with self.lock:
            choice = dataclasses.replace(self.choice, defaults=_picklable(self.choice.defaults))
            return _inherit, (choice, _picklable(self.changes()), self.params.is_lenient)


def _is_same(value: Any, loaded: Any) -> bool:
    """By identity, since a parameter can be any object, such as an array that cannot be compared."""
    if type(value) is dict and type(loaded) is dict:
        return value.keys() == loaded.keys() and all(item is loaded[key] for key, item in value.items())
    return value is loaded


def _settings_of(values: Mapping[Any, Any], sources: Mapping[Any, str]) -> Settings:
    parsed: dict[str, Any] = {}
    for key in PARSERS.keys() & values.keys():
        parsed.update(parse_settings({key: values[key]}, sources[key]))
    # As in cgat-core, a job's TMPDIR goes under the top-level tmpdir unless the cluster section names another.
    if not parsed.get("tmpdir") and sources["tmpdir"] != BUILT_IN and not is_unset(values["tmpdir"]):
        parsed.update(parse_settings({"cluster_tmpdir": values["tmpdir"]}, sources["tmpdir"]))
    return interned(Settings(**parsed))


@functools.lru_cache(maxsize=256)
def _replaced(settings: Settings, changes: tuple[tuple[str, Any], ...]) -> Settings:
    return interned(dataclasses.replace(settings, **dict(changes)))


def _picklable(values: Mapping[Any, Any]) -> dict[Any, Any]:
    import pickle

    kept = {}
    for key, value in values.items():
        try:
            pickle.dumps(value)
        except Exception:  # An object's own code decides what it raises.
            continue
        kept[key] = value
    return kept


def _inherit(choice: Choice, changes: Mapping[Any, Any], is_lenient: bool) -> _State:
    _state.start_afresh(choice)
    _state.params.update(changes)
    _state.params.is_lenient = is_lenient
    return _state


_state = _State()
os.register_at_fork(
    before=lambda: _state.lock.acquire(),
    after_in_parent=lambda: _state.lock.release(),
    after_in_child=lambda: setattr(_state, "lock", threading.RLock()),
)


def current_config() -> Config:
    return _state.config()


def get_params() -> dict[Any, Any]:
    """The merged parameters. Every call returns the same dict, and changes to it apply to later jobs."""
    import multiprocessing

    # multiprocessing pickles this table into each worker as it starts, so the worker sees the changes made until
    # then. A variable would be stale by that time, and would travel on into every job.
    multiprocessing.current_process()._config["gridflow"] = _state  # type: ignore[attr-defined]
    _state.config()
    return _state.params


def get_parameters(
    filenames: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    defaults: Mapping[Any, Any] | None = None,
    site_ini: bool = True,
    user: bool = True,
    only_import: bool | None = None,
) -> dict[Any, Any]:
    """Load ini or YAML files over the site's, the user's and the project's, and return `get_params()`.

    Later files win and missing ones are skipped. A call with other arguments than the last starts afresh.
    With `only_import`, which is the default outside `__main__` and under `--help`, a missing key reads as "".
    """
    if not isinstance(defaults, Mapping | None):
        raise ConfigError(f"defaults = {defaults!r}: use a dict")
    start = current_directory()
    names = [filenames] if isinstance(filenames, str | os.PathLike) else filenames
    files = tuple(os.path.abspath(os.path.expanduser(name)) for name in (["cgat.yml"] if names is None else names))
    choice = Choice(start, files, dict(defaults or {}), site_ini, user)
    if only_import is None:
        is_main = sys._getframe(1).f_globals.get("__name__") in ("__main__", "__mp_main__")
        only_import = not is_main or "--help" in sys.argv or "-h" in sys.argv
    with _state.lock:
        only_asks = filenames is None and defaults is None and site_ini and user and start == _state.choice.start
        if choice != _state.choice and not only_asks:
            # A bad file must not replace a good choice, or every later call would fail on it.
            _settings_of(*merge(find_sources(choice, current_variables()).layers()))
            _state.start_afresh(choice)
            _state.params.is_lenient = only_import
        return get_params()


def load_settings(
    call: Mapping[str, Any] = _NOTHING, profile: Mapping[str, Any] = _NOTHING, profile_source: str = ""
) -> Settings:
    """The settings for one call. `call` and `profile` hold raw values under flat `cluster_*` keys."""
    config = current_config()
    from_profile = parse_settings(profile, profile_source)
    outranked = {key for key in profile if config.sources.get(key, "").startswith(("$", CHANGED))}
    changes = {name: value for name, value in from_profile.items() if PREFIX + name not in outranked}
    return _replaced(config.settings, tuple((changes | parse_settings(call, None)).items()))


def settings_in(directory: str) -> Settings:
    """With that directory's own config files, which may say where its state folder is."""
    return _settings_of(*merge(find_sources(Choice(), current_variables(), directory).layers()))


def setting_sources() -> dict[str, str]:
    """The file or variable that each setting comes from, for those that are not at their default."""
    return {key: source for key, source in current_config().sources.items() if key in PARSERS}


def reset() -> None:
    """Forget the files given to `get_parameters`, the changes to its dict, and which warnings were given."""
    warn_once.cache_clear()
    with _state.lock:
        _state.start_afresh(Choice())
        _state.params.is_lenient = False
