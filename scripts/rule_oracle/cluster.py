"""The testbed's sshd as a cluster, whose jobs run on the host itself."""

from __future__ import annotations

import getpass
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from scripts.rig.testbed import SYSTEM_PATH, Testbed, wait_for, wrap_commands
from scripts.rule_oracle.commands import own_variables

NAME = "testbed"


class Login:
    """One SSH connection, which all calls of `ssh` from `folder/bin` share. A new one for each would cost more."""

    def __init__(self, testbed: Testbed, folder: Path) -> None:
        config, socket = testbed.folder / "sshd/ssh_config", folder / "ssh"
        if not config.is_file():
            raise click.ClickException(f"{testbed.folder} has no sshd: start it with `scripts/testbed up sshd`")
        options = dict(line.split(maxsplit=1) for line in config.read_text().splitlines())
        self._connection = {
            "ssh_host": options["HostName"],
            "ssh_port": int(options["Port"]),
            "ssh_user": getpass.getuser(),
            "ssh_key": options["IdentityFile"],
            "known_hosts": options["UserKnownHostsFile"],
            "scheduler": "local",
        }
        # The name of a socket is limited to about 100 bytes.
        self._master = None
        if len(bytes(socket)) < 80:
            command = ["ssh", "-F", config, "-M", "-N", "-S", socket, options["Host"]]
            self._master = subprocess.Popen(command, env={"PATH": SYSTEM_PATH}, stdin=subprocess.DEVNULL)
            wait_for(lambda: socket.exists() or self._master.poll() is not None, 30, step=0.02)
            wrap_commands(folder, {"ssh": 'exec "$real" -S "$here/ssh" "$@"'})

    def close(self) -> None:
        if self._master:
            self._master.terminate()
            self._master.wait()

    def make_cluster(self, root: Path, control: Path, variables: Mapping[str, str]) -> Cluster:
        variables = {**variables, **own_variables(control)}
        exports = " ".join(shlex.quote(f"{key}={value}") for key, value in variables.items())
        (command := root / "gridflow").write_text(
            f"#!/bin/sh\nexport {exports}\n"
            'case $1 in run | resume) echo $$ > "$CONTROL/driver" ;; esac\n'
            f'exec {shlex.quote(sys.executable)} -m gridflow "$@"\n'
        )
        command.chmod(0o755)
        cluster = Cluster(root)
        connection = self._connection | {"remote_dir": str(cluster.folder), "gridflow_path": str(command)}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in connection.items())
        cluster.config.write_text(f"[clusters.{NAME}]\n{''.join(lines)}")
        return cluster


class Cluster:
    def __init__(self, root: Path) -> None:
        self.folder, self.config = root / "cluster", root / "server.toml"

    def purge(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
