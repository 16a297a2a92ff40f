"""A plan as a graph of rules or of instances, in DOT or Mermaid."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan


@dataclass(frozen=True, slots=True)
class Graph:
    name: str
    nodes: dict[str, int]
    """Each with the number of instances that it stands for."""
    edges: list[tuple[str, str]]


def build_graph(plan: Plan, of_instances: bool) -> Graph:
    def name(instance: Instance) -> str:
        return instance.name if of_instances else instance.step.rule.name

    names: dict[Node, tuple[str, ...]] = {}
    edges: dict[tuple[str, str], None] = {}
    for node in plan.nodes:
        before = dict.fromkeys(tail for need in node.needs for tail in names[need])
        names[node] = tuple(before) if isinstance(node, Barrier) else (name(node),)
        if isinstance(node, Instance):
            edges.update(((tail, name(node)), None) for tail in before if tail != name(node))
    return Graph(plan.name, Counter(map(name, plan.instances)), list(edges))


def as_dot(graph: Graph) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'

    yield f"digraph {quoted(graph.name)} {{"
    yield "  node [shape=box, style=rounded];"
    yield from (f"  {quoted(name)} [label={quoted(_label(name, count))}];" for name, count in graph.nodes.items())
    yield from (f"  {quoted(tail)} -> {quoted(head)};" for tail, head in graph.edges)
    yield "}"


def as_mermaid(graph: Graph) -> Iterator[str]:
    ids = {name: f"n{index}" for index, name in enumerate(graph.nodes)}
    yield "flowchart TD"
    for name, count in graph.nodes.items():
        label = re.sub(r"[^\w .:()-]", lambda match: f"#{ord(match[0])};", _label(name, count))
        yield f'  {ids[name]}["{label}"]'
    yield from (f"  {ids[tail]} --> {ids[head]}" for tail, head in graph.edges)


def _label(name: str, count: int) -> str:
    return name if count == 1 else f"{name} ({count})"
