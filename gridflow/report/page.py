"""The report as one HTML page."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from gridflow.config import load_settings
from gridflow.report import wording
from gridflow.report.methods import methods
from gridflow.report.plots import RESOURCES, usage_plot
from gridflow.report.summary import Group, Hours, Report, Tally
from gridflow.report.svg import Markup, tag
from gridflow.report.timeline import Period, periods, timeline
from gridflow.store.folder import StateFolder
from gridflow.store.records import AttemptSummary
from gridflow.workflow.run.checkpoint import read_header

_MOST_PLOTTED = 40
_MOST_PERIODS = 5
_HEAD = Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')


def render_page(report: Report, title: str | None = None) -> str:
    style = Markup(resources.files(__package__).joinpath("static/report.css").read_text())
    name = title or _name_of(report.directory)
    header = tag("header", tag("p", "gridflow report", class_="kicker"), tag("h1", name), tag("p", report.directory))
    if report.groups:
        sections = [_cards(report.total), _requests(report.groups), _usage(report.groups), _timelines(report.groups)]
    else:
        sections = [tag("p", "No jobs are recorded in this folder.")]
    sections += methods(report.directory)
    head = tag("head", _HEAD, tag("title", f"{name}: gridflow report"), tag("style", style))
    page = f"<!doctype html>\n{tag('html', head, tag('body', header, tag('main', sections)), lang='en')}\n"
    # A name from a file system may hold bytes that are not text.
    return page.encode(errors="replace").decode()


def _name_of(directory: str) -> str:
    header = read_header(StateFolder(directory, load_settings()).path)
    return str(header.get("workflow") or os.path.basename(directory))


def _cards(total: Tally) -> Markup:
    wait = total.queue_wait
    cards = [
        _card("Statements", f"{total.statements:,}", wording.states(total)),
        _waste_card("Core-hours wasted", total.core_hours),
        _waste_card("GB-hours wasted", total.gb_hours),
        _card("Median queue wait", wording.duration(wait.median), f"at most {wording.duration(wait.max)}")
        if wait
        else _card("Median queue wait", wording.NOT_MEASURED, "no job has started"),
    ]
    return tag("section", cards, class_="cards")


def _card(title: str, figure: str, note: str) -> Markup:
    return tag("div", tag("p", title), tag("strong", figure), tag("p", note))


def _waste_card(title: str, hours: Hours | None) -> Markup:
    if hours is None:
        return _card(title, wording.NOT_MEASURED, "not asked for, or not measured")
    note = f"{wording.share(hours)} of {wording.number(hours.reserved)} reserved"
    return _card(title, wording.number(hours.wasted), note)


def _requests(groups: Sequence[Group]) -> Markup:
    headings = ("Name", "Resource", "Asked", "Median used", "Most used", "Write instead", "Wasted")
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    places = (tag("li", f"In {place}: ", tag("code", keys)) for place, keys in wording.HOW_TO_WRITE)
    return tag(
        "section",
        tag("h2", "What to ask for"),
        tag("p", "The most wasteful names come first. Memory is for the whole job."),
        tag("div", tag("table", head, (tag("tbody", _group_rows(group)) for group in groups)), class_="scroll"),
        tag("ul", places, class_="legend"),
    )


def _group_rows(group: Group) -> Iterator[Markup]:
    notes = [*wording.notes(group.tally), *wording.remarks(group)]
    about = [tag("th", group.name, (tag("small", note) for note in notes), rowspan=3, scope="rowgroup")]
    for row in wording.rows(group):
        cells = (tag("td", text) for text in (row.resource, row.asked, row.median, row.peak))
        style = "" if row.write in (row.asked, wording.NOT_MEASURED) else "advice"
        yield tag("tr", about, cells, tag("td", row.write, class_=style), tag("td", row.wasted))
        about = []


def _usage(groups: Sequence[Group]) -> Markup:
    plots = [(resource.title, usage_plot(groups[:_MOST_PLOTTED], resource)) for resource in RESOURCES]
    cut = f" Only the {_MOST_PLOTTED} most wasteful names are drawn." if len(groups) > _MOST_PLOTTED else ""
    keys = {"completed dot": "used", "failed dot": "used, did not complete", "asked": "asked"}
    return tag(
        "section",
        tag("h2", "Asked and used"),
        tag("p", f"A dot is an attempt. The axes are logarithmic.{cut}"),
        _legend(keys | {"unused": "never used", "write": "write instead"}),
        (tag("figure", tag("figcaption", title), plot) for title, plot in plots if plot),
    )


def _timelines(groups: Sequence[Group]) -> Markup:
    return timeline_section(record for group in groups for record in (*group.earlier, *group.records))


def timeline_section(records: Iterable[AttemptSummary]) -> Markup:
    found = periods(records, time.time())
    cut = f" Only the last {_MOST_PERIODS} of {len(found)} are drawn." if len(found) > _MOST_PERIODS else ""
    return tag(
        "section",
        tag("h2", "Timeline"),
        tag("p", f"Each stretch of activity has a chart, the latest first. Many attempts share a row.{cut}"),
        _legend({style: style for style in ("queued", "running", "completed", "failed", "cancelled")}),
        _timeline_figures(found),
    )


def _timeline_figures(found: Sequence[Period]) -> Iterator[Markup]:
    """Of the last few, the latest first."""
    for period in reversed(found[-_MOST_PERIODS:]):
        began = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(period.start))
        extent = f"{wording.counted(len(period.spans), 'attempt')} in {wording.duration(period.end - period.start)}"
        yield tag("figure", tag("figcaption", f"{began}: {extent}"), timeline(period))


def _legend(keys: dict[str, str]) -> Markup:
    return tag("ul", (tag("li", tag("i", class_=style), meaning) for style, meaning in keys.items()), class_="legend")
