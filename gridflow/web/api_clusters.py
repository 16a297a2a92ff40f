"""Routes for connections to clusters."""

from fastapi import APIRouter

from gridflow.remote.connection import Connection
from gridflow.remote.probe import Probe, probe
from gridflow.web.context import AnAdmin, Server, TheServer, TheUser
from gridflow.web.refusals import Conflict, NotFound
from gridflow.web.schemas import Cluster, ClusterSummary, Run

router = APIRouter(prefix="/api/clusters", tags=["Clusters"])


@router.get("")
def list_clusters(server: TheServer, user: TheUser) -> list[Cluster | ClusterSummary]:
    """The connections. Only an admin sees their accounts and paths."""
    connections = server.registry.all().values()
    return [_described(server, item) if user.admin else ClusterSummary(**item.model_dump()) for item in connections]


@router.post("")
def save_cluster(connection: Connection, server: TheServer, admin: AnAdmin, replace: bool = True) -> Cluster:
    """Add a connection, or replace the one with this id. With `replace=false`, an id in use is refused. Admins only."""
    _refuse_if_configured(server, connection.id)
    if replace:
        server.registry.save(connection)
    elif not server.registry.add(connection):
        raise Conflict(f"The id {connection.id!r} is in use. Choose another, or edit that connection.")
    for run in _active_runs(server, connection.id):
        server.runs.follower.attend(run.run_id)
    return _described(server, connection)


@router.delete("/{cluster_id}", status_code=204)
def delete_cluster(cluster_id: str, server: TheServer, admin: AnAdmin) -> None:
    """Forget a connection that no active run uses. Admins only."""
    _refuse_if_configured(server, _existing(server, cluster_id).id)
    if _active_runs(server, cluster_id):
        raise Conflict("Runs are active on this cluster. Disable it, and delete it when they have ended.")
    server.registry.delete(cluster_id)


@router.post("/{cluster_id}/probe")
def probe_cluster(cluster_id: str, server: TheServer, user: TheUser) -> Probe:
    """Check the connection, gridflow, tar, the folder and the scheduler."""
    connection = _existing(server, cluster_id)
    return probe(connection if user.admin else server.registry.for_new_run(cluster_id))


def _described(server: Server, connection: Connection) -> Cluster:
    return Cluster(**connection.model_dump(), from_config=connection.id in server.registry.configured)


def _existing(server: Server, cluster_id: str) -> Connection:
    if not (connection := server.registry.all().get(cluster_id)):
        raise NotFound("There is no such connection.")
    return connection


def _active_runs(server: Server, cluster_id: str) -> list[Run]:
    return [run for run in server.runs.table.active() if run.cluster_id == cluster_id]


def _refuse_if_configured(server: Server, cluster_id: str) -> None:
    if cluster_id in server.registry.configured:
        raise Conflict(f"{cluster_id!r} is set in the server's config file; change it there.")
