"""Servers and logins that file modes hold back, as they do an ordinary user, even where the tests run as root."""

import os
import shlex
import shutil

from tests.web import servers

_CAPABILITIES = "-dac_override,-dac_read_search,-fowner"
_PREFIX = "" if os.geteuid() else f"setpriv --bounding-set={_CAPABILITIES} --inh-caps={_CAPABILITIES}"


def start_server(command, folder, monkeypatch):
    script = folder / "unprivileged-gridflow"
    script.write_text(f'#!/bin/sh\nexec {_PREFIX} {shlex.quote(servers.GRIDFLOW)} "$@"\n')
    script.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(servers, "GRIDFLOW", str(script))
        return command()


def restrict_logins(ssh):
    """The real ssh, whose last argument is the remote command."""
    ssh.answer(f'exec {shutil.which("ssh", path=os.defpath)} "${{@:1:$#-1}}" "{_PREFIX} ${{!#}}"')
