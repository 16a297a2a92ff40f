"""One pod's container, as a local process in a session of its own."""

import base64
import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from datetime import UTC, datetime

import psutil

_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BYTES = {"": 1, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_MESSAGE_BYTES = 4096


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class MountError(Exception):
    pass


class Container:
    def __init__(self, api, pod, folder):
        self.pod, self.folder = pod, folder
        (self.spec,) = pod["spec"]["containers"]
        self.log = folder / "log"
        self.report = folder / "report"
        self.ran_out_of_memory = False
        self._kill_at = None
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "root").mkdir(parents=True)
        self.report.touch()
        self._paths = {self.spec["terminationMessagePath"]: str(self.report)}
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        for mount in self.spec.get("volumeMounts", ()):
            self._paths[mount["mountPath"]] = self._mount(api, volumes[mount["name"]])
        self.started = now()
        self._process = self._start()

    def _mount(self, api, volume):
        if "hostPath" in volume:
            if not os.path.isdir(path := volume["hostPath"]["path"]):
                raise MountError(f'volume "{volume["name"]}" : hostPath type check failed: {path} is not a directory')
            return path
        folder = self.folder / volume["name"]
        folder.mkdir()
        if "secret" in volume:
            name = volume["secret"]["secretName"]
            if not (secret := api.request("GET", f"{api.core}/secrets/{name}", may_be_absent=True)):
                raise MountError(f'volume "{volume["name"]}" : secret "{name}" not found')
            for key, content in secret.get("data", {}).items():
                (folder / key).write_bytes(base64.b64decode(content))
        return str(folder)

    def _local(self, text):
        """There are no mounts here, so an argument that names a path in a volume is given the volume's folder."""
        for mount, local in self._paths.items():
            if text == mount or text.startswith(f"{mount}/"):
                return local + text.removeprefix(mount)
        return text

    def _start(self):
        variables = {"PATH": _IMAGE_PATH, "HOME": str(self.folder / "root"), "HOSTNAME": self.pod["spec"]["hostname"]}
        for entry in self.spec.get("env", ()):
            variables[entry["name"]] = self._value(entry, variables)
        command = [self._local(_expand(word, variables)) for word in self.spec["command"] + self.spec.get("args", [])]
        if self.spec["image"] == "busybox":
            tools = self.folder / "bin"
            tools.mkdir()
            subprocess.run(["busybox", "--install", "-s", tools], check=True)
            variables["PATH"], command[0] = str(tools), tools / os.path.basename(command[0])
        directory = self._local(self.spec.get("workingDir", str(self.folder / "root")))
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, cwd=directory, env=variables, start_new_session=True, **streams)

    def _value(self, entry, variables):
        if "valueFrom" not in entry:
            return _expand(entry.get("value", ""), variables)
        kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", entry["valueFrom"]["fieldRef"]["fieldPath"]).groups()
        return self.pod["metadata"][kind][key]

    def _processes(self):
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._process.pid:
                    yield psutil.Process(pid)

    def _exceeds_memory(self):
        if not (limit := self.spec.get("resources", {}).get("limits", {}).get("memory")):
            return False
        number, unit = re.fullmatch(r"(\d+)(\w*)", limit).groups()
        used = 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                used += process.memory_info().rss
        return used > int(number) * _BYTES[unit]

    def stop(self):
        """SIGTERM goes to the first process alone; SIGKILL follows after the grace period."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self.pod["spec"]["terminationGracePeriodSeconds"]
            self._process.terminate()

    def kill(self):
        # Until the first process is reaped, no other session can have its id.
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            for process in self._processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._process.wait()

    def terminated(self):
        """The container's `terminated` state; `None` while it runs."""
        if self._process.returncode is None:
            has_exited = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self.ran_out_of_memory = not has_exited and self._exceeds_memory()
            if not (has_exited or self.ran_out_of_memory or (self._kill_at and time.monotonic() > self._kill_at)):
                return None
            self.kill()
        # The kubelet tears down the volumes of a pod that has ended.
        for volume in self.pod["spec"].get("volumes", ()):
            if "emptyDir" in volume:
                shutil.rmtree(self.folder / volume["name"], ignore_errors=True)
        code = self._process.returncode
        return {
            "exitCode": code if code >= 0 else 128 - code,
            "reason": "OOMKilled" if self.ran_out_of_memory else "Error" if code else "Completed",
            "message": self.report.read_text()[-_MESSAGE_BYTES:],
            "startedAt": self.started,
            "finishedAt": now(),
        }


def _expand(text, variables):
    """As the kubelet does: `$(NAME)` becomes a known variable's value, and `$$` becomes `$`."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: variables.get(match[1], match[0]) if match[1] else "$", text)
