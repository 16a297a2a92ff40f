"""The `cluster_kubernetes_volumes` setting."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gridflow.backends.kubernetes.cluster import Json
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings, parse_option

OWN_FOLDER = "/gridflow"

_NAME = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"
_VOLUME = re.compile(
    rf"""(?: (?P<host>/[^:]*)
           | (?i:nfs)://(?P<server>[^/:]+)(?P<export>/[^:]*)
           | (?i:secret)/(?P<secret>{_NAME})
           | (?i:configmap)/(?P<configmap>{_NAME})
           | (?P<claim>{_NAME}) )
        :(?P<mount>/[^:]*) (?::(?P<mode>(?i:ro|rw)))?""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Volume:
    source: Json
    mount: str
    read_only: bool

    def holds(self, path: str) -> bool:
        return PurePosixPath(path).is_relative_to(self.mount)


def volumes_of(settings: Settings) -> Sequence[Volume]:
    volumes = [parse_option("cluster_kubernetes_volumes", text, _parse) for text in settings.kubernetes_volumes]
    mounts = [volume.mount for volume in volumes]
    for mount in mounts:
        if mounts.count(mount) > 1:
            raise ConfigError(f"cluster_kubernetes_volumes mounts two volumes at {mount}: give each its own folder")
    return volumes


def _parse(text: str) -> Volume:
    if not (match := _VOLUME.fullmatch(text)):
        raise ConfigError(
            'use SOURCE:/folder or SOURCE:/folder:ro, such as "lab-data:/data"; SOURCE is the name of a volume claim, '
            "/a/folder/of/the/node, nfs://server/export, secret/NAME or configmap/NAME"
        )
    volume = Volume(_source(match), posixpath.normpath(match["mount"]), (match["mode"] or "").lower() == "ro")
    if volume.holds(OWN_FOLDER) or PurePosixPath(volume.mount).is_relative_to(OWN_FOLDER):
        raise ConfigError(f'{OWN_FOLDER} holds the job\'s own files: mount the volume elsewhere, such as "/data"')
    return volume


def _source(match: re.Match[str]) -> Json:
    if match["host"]:
        # Without a type, a node that lacks the folder makes an empty one, and the job's outputs stay there.
        return {"hostPath": {"path": match["host"], "type": "Directory"}}
    if match["server"]:
        return {"nfs": {"server": match["server"], "path": match["export"]}}
    if match["secret"]:
        return {"secret": {"secretName": match["secret"]}}
    if match["configmap"]:
        return {"configMap": {"name": match["configmap"]}}
    return {"persistentVolumeClaim": {"claimName": match["claim"]}}
