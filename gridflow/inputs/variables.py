"""The variables that a job is given, as far as they are the same from one login to the next."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

from gridflow.model import Request, Task, Variables

_PER_LOGIN = re.compile(
    # The shell and the login.
    r"_|(OLD)?PWD|SHLVL|HOST(NAME)?|REMOTEHOST|MAIL|PS[0-4]|PROMPT_COMMAND|HIST(FILE|SIZE|FILESIZE|CONTROL|TIMEFORMAT)|"
    r"SSH_\w+|MOSH_\w+|SUDO_\w+|KRB5CCNAME|GPG_(TTY|AGENT_INFO)|MOTD_SHOWN|SELINUX_\w+_REQUESTED|SELINUX_USE_\w+|"
    r"XDG_(SESSION_\w+|RUNTIME_DIR|SEAT\w*|VTNR|CURRENT_DESKTOP|ACTIVATION_TOKEN)|DBUS_\w+|"
    r"INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID|"
    # The terminal and the desktop.
    r"TERM(CAP|INFO|_\w+)?|COLOR(TERM|FGBG)|LS_COLORS|LINES|COLUMNS|TTY|(WAYLAND_)?DISPLAY|XAUTHORITY|WINDOW(ID|PATH)?|"
    r"TMUX(_\w+)?|STY|ZELLIJ\w*|SESSION_MANAGER|DESKTOP_\w+|LC_TERMINAL\w*|VTE_VERSION|WSL_INTEROP|"
    r"(GNOME|KONSOLE|KITTY|ITERM|WEZTERM|ALACRITTY|TERMINATOR|WT|STARSHIP|ATUIN|P9K|_P9K)_\w+|"
    # Editors and notebooks.
    r"VSCODE_\w+|GIT_ASKPASS|BROWSER|NVIM\w*|INSIDE_EMACS|JPY_\w+|"
    # What a job gets anew, and what describes the job that the driver itself runs in.
    r"TMPDIR|GRIDFLOW_ATTEMPT|gf_\w*|ENVIRONMENT|"
    r"SLURMD?_(?!CONF$|CLUSTERS$)\w+|SRUN_DEBUG|PMIX?_\w+|PBS_(?!DEFAULT$|CONF_FILE$)\w+|LSB_\w+|LS_(JOBPID|SUBCWD)|"
    r"SGE_(?!ROOT$|CELL$)\w+|JOB_(ID|NAME|SCRIPT)|"
    # Libraries that note the process's id.
    r"__KMP_REGISTERED_LIB_\w+"
)
_PER_LOGIN_FOLDER = re.compile(r"/run/user/|/\.(vscode|cursor)-server[^/]*/|/fnm_multishells/|/\.mount_")
_MOST_KEPT = 16


class _Given:
    """What is worked out once for all the tasks of a request."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.values = dict(variables)
        per_login = [name for name in self.values if _PER_LOGIN.fullmatch(name)]
        # The job gets its own value of these, whatever the caller's is.
        handed_on = (name for name in per_login if not re.fullmatch(r"_|(OLD)?PWD|TMPDIR|GRIDFLOW_ATTEMPT", name))
        self.per_login = frozenset(per_login)
        self.find_named = re.compile(rf"\b(?:{'|'.join(handed_on) or '(?!)'})\b").findall
        self.digests: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}


# By identity, since hashing a whole environment for each task would cost more than all the rest.
_recent: dict[int, _Given] = {}


def environment(request: Request) -> Mapping[str, str]:
    return _given(request.variables).values


def variables_digest(task: Task, ignored: tuple[str, ...] = ()) -> str:
    """One digest of all the variables, without those that start with a prefix in `ignored` or belong to a login.

    A variable that the statement names counts in any case.
    """
    given, statement = _given(task.request.variables), task.statement
    named = tuple(given.find_named(statement))
    if ignored and any(prefix in statement for prefix in ignored):
        named += tuple(word for word in re.findall(r"\w+", statement) if word.startswith(ignored))
    if (digest := given.digests.get((named, ignored))) is None:
        lines = (
            f"{name}={_without_login_folders(value) if name.endswith(('PATH', '_DIRS')) else value}"
            for name, value in sorted(given.values.items())
            if name in named or not (name in given.per_login or name.startswith(ignored))
        )
        text = "\0".join(lines).encode(errors="surrogatepass")
        digest = given.digests[named, ignored] = hashlib.blake2b(text, digest_size=8).hexdigest()
    return digest


def _given(variables: Variables) -> _Given:
    if (given := _recent.get(id(variables))) is None:
        given = next((one for one in list(_recent.values()) if one.variables == variables), None)
        if given is None:
            if len(_recent) >= _MOST_KEPT:
                _recent.clear()
            given = _recent[id(variables)] = _Given(variables)
    return given


def _without_login_folders(search_path: str) -> str:
    """A nested shell repeats entries, which changes nothing."""
    folders = dict.fromkeys(search_path.split(":"))
    return ":".join(folder for folder in folders if not _PER_LOGIN_FOLDER.search(folder))
