"""Tasks and results as JSON, for the jobs that one process hands on to another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from gridflow.model import Request, Result, State, Task, WarmCall
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.store.journal import attempt_fields, read_attempt_fields


def tasks_as_json(tasks: Sequence[Task]) -> dict[str, Any]:
    """A request holds a whole environment, so each is written once."""
    requests = {id(task.request): task.request for task in tasks}
    numbers = {identity: number for number, identity in enumerate(requests)}
    return {
        "requests": [asdict(request) for request in requests.values()],
        "tasks": [_shallow(_without_data(task)) | {"request": numbers[id(task.request)]} for task in tasks],
    }


def tasks_from_json(content: Mapping[str, Any]) -> list[Task]:
    requests = [
        Request(
            **_frozen(one)
            | {"resources": Resources(**_frozen(one["resources"])), "settings": settings_from_json(one["settings"])}
        )
        for one in content["requests"]
    ]
    tasks = (Task(**_frozen(one) | {"request": requests[one["request"]]}) for one in content["tasks"])
    return [replace(task, warm_call=task.warm_call and WarmCall(*task.warm_call)) for task in tasks]


def _without_data(task: Task) -> Task:
    """A call that is handed on has its file."""
    return replace(task, warm_call=task.warm_call._replace(data=None)) if task.warm_call else task


def settings_from_json(content: Mapping[str, Any]) -> Settings:
    return Settings(**_frozen(content))


def result_as_json(result: Result) -> dict[str, Any]:
    return _shallow(result) | {"attempts": [attempt_fields(attempt) for attempt in result.attempts]}


def result_from_json(content: Mapping[str, Any]) -> Result:
    attempts = tuple(map(read_attempt_fields, content["attempts"]))
    return replace(Result(**content), state=State(content["state"]), attempts=attempts)


def _shallow(value: Task | Result) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _frozen(content: Mapping[str, Any]) -> Any:
    def freeze(value: Any) -> Any:
        return tuple(map(freeze, value)) if isinstance(value, list) else value

    return {name: freeze(value) for name, value in content.items()}
