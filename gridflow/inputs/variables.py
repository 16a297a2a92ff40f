"""The variables that a job is given, as far as they are the same from one login to the next."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

from gridflow.model import Request, Task, Variables

SEARCH_PATHS = frozenset(
    ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CLASSPATH", "MANPATH", "INFOPATH", "MODULEPATH", "XDG_DATA_DIRS")
)

# The job gets its own value of these, whatever the caller's is.
_NEVER_GIVEN = r"_|(OLD)?PWD|TMPDIR|GRIDFLOW_(ATTEMPT|LAUNCH|RANK)"
_PER_LOGIN = (
    # The shell and the login.
    r"SHLVL|HOST(NAME)?|REMOTEHOST|MAIL|PS[0-4]|PROMPT_COMMAND|HIST(FILE|SIZE|FILESIZE|CONTROL|TIMEFORMAT)|"
    r"SSH_\w+|MOSH_\w+|SUDO_\w+|KRB5CCNAME|GPG_(TTY|AGENT_INFO)|MOTD_SHOWN|SELINUX_\w+_REQUESTED|SELINUX_USE_\w+|"
    r"XDG_(SESSION_\w+|RUNTIME_DIR|SEAT\w*|VTNR|CURRENT_DESKTOP|ACTIVATION_TOKEN)|DBUS_\w+|"
    r"INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID|"
    # The terminal and the desktop.
    r"TERM(CAP|INFO|_PROGRAM\w*|_SESSION_ID)?|COLOR(TERM|FGBG)|LS_COLORS|LINES|COLUMNS|TTY|(WAYLAND_)?DISPLAY|"
    r"XAUTHORITY|WINDOW(ID|PATH)|TMUX(_\w+)?|STY|ZELLIJ\w*|SESSION_MANAGER|DESKTOP_\w+|LC_TERMINAL\w*|VTE_VERSION|"
    r"WSL_INTEROP|WT_(SESSION|PROFILE_ID)|(GNOME|KONSOLE|KITTY|ITERM|WEZTERM|ALACRITTY|STARSHIP|ATUIN|_?P9K)_\w+|"
    # Editors and notebooks.
    r"VSCODE_\w+|GIT_ASKPASS|BROWSER|NVIM\w*|INSIDE_EMACS|JPY_\w+|"
    # The driver's own settings and mark, and what OpenMP and cgat-core name after its process id.
    r"GRIDFLOW_(CLUSTER_\w+|RUN_MARK)|__KMP_REGISTERED_LIB_\w+|CGAT_PARAMS_INIT_FILE"
)
# Under screen, or where the driver is itself a job. Elsewhere a name such as WINDOW or JOB_NAME is the user's.
_PER_LOGIN_BESIDE = {
    "STY": r"WINDOW",
    "SLURM_JOB_ID": r"SLURMD?_\w+|SRUN_DEBUG|PMIX?_\w+|ENVIRONMENT",
    "SGE_O_HOST": r"SGE_\w+|JOB_(ID|NAME|SCRIPT)|ENVIRONMENT|QUEUE|REQ(UEST|NAME)|RESTARTED|TE?MP",
    "PBS_JOBID": r"PBS_\w+|ENVIRONMENT",
    "LSB_JOBID": r"LSB_\w+|LS_(JOBPID|SUBCWD)",
}
_PER_LOGIN_FOLDER = r"^/run/user/|/\.(vscode|cursor)-server[^/]*/|/fnm_multishells/|/\.mount_"
_MOST_KEPT = 16


class _Given:
    """What is worked out once for all the tasks of a request."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.values = dict(variables)
        beside = (pattern for name, pattern in _PER_LOGIN_BESIDE.items() if name in self.values)
        is_per_login = re.compile("|".join([_NEVER_GIVEN, _PER_LOGIN, *beside]), re.A).fullmatch
        self.per_login = frozenset(filter(is_per_login, self.values))
        given = sorted(name for name in self.per_login if not re.fullmatch(_NEVER_GIVEN, name))
        self.find_named = re.compile(rf"\b(?:{'|'.join(given) or '(?!)'})\b").findall
        self.digests: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}


# By identity, since hashing a whole environment for each task would cost more than all the rest.
_recent: dict[int, _Given] = {}


def environment(request: Request) -> Mapping[str, str]:
    return _given(request.variables).values


def variables_digest(task: Task, ignored: tuple[str, ...] = ()) -> str:
    """One digest of all the variables, without those that start with a prefix in `ignored` or belong to a login.

    A login's variable counts if the statement names it.
    """
    given = _given(task.request.variables)
    named = () if task.call else tuple(given.find_named(task.statement))
    if (digest := given.digests.get((named, ignored))) is None:
        lines = (
            f"{name}={_without_login_folders(value) if name in SEARCH_PATHS else value}"
            for name, value in sorted(given.values.items())
            if (name in named or name not in given.per_login) and not name.startswith(ignored)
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
    return ":".join(folder for folder in folders if not re.search(_PER_LOGIN_FOLDER, folder))
