"""A plan, grown as far as the disk allows, with the judgement of its instances."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace

from gridflow.store.folder import StateFolder
from gridflow.workflow.plan.conditions import Exists
from gridflow.workflow.plan.model import Findings, Instance, OpenSplit, Plan, with_ancestors
from gridflow.workflow.plan.planner import no_garbage_collection
from gridflow.workflow.plan.site import Site
from gridflow.workflow.read.manifests import read_manifest
from gridflow.workflow.read.text import as_glob, path_key
from gridflow.workflow.run.checkpoint import Checkpoint, read_checkpoint
from gridflow.workflow.run.forecast import Progress
from gridflow.workflow.run.freshness import Freshness
from gridflow.workflow.run.leftovers import RuleFile
from gridflow.workflow.run.stamps import Stamps
from gridflow.workflow.run.upgrade import FirstFormat


def survey(plan: Plan, confirm: Callable[[], None] = lambda: None) -> Freshness:
    """Changes nothing on the disk. `confirm` comes before each change that is made through the result."""
    folder = StateFolder(plan.directory, plan.site.settings)
    folder.check_format()
    with no_garbage_collection():
        checkpoint = read_checkpoint(folder.path)
        stamps = Stamps(plan.directory, checkpoint.files)
        first_format = FirstFormat(plan, checkpoint, stamps, folder)
        progress = Progress(has_news=_follow_renames(plan, checkpoint, stamps))
        return grown(Freshness(plan, checkpoint, stamps, progress, first_format, confirm))


def _follow_renames(plan: Plan, checkpoint: Checkpoint, stamps: Stamps) -> bool:
    """A second lane for one sample puts {lane} into the name of every instance. Each takes its record along."""
    has_news = False
    first_members = {
        tuple(record.get("outputs", ())): stamp
        for name, record in checkpoint.records.items()
        if name not in plan.by_name and (members := record.get("done", {}).get("members"))
        if (stamp := stamps.known.get(members[0])) and stamp.owner == name
    }
    for instance in (one for one in plan.by_name.values() if one.step.uses_columns and one.outputs):
        keys = [path_key(path, plan.directory) for path in instance.products]
        # A glob has no stamp of its own.
        owner = (stamp := stamps.known.get(keys[0]) or first_members.get(tuple(keys))) and stamp.owner
        if not owner or owner in plan.by_name or "attempt" in checkpoint.records.get(instance.name, ()):
            continue
        old = checkpoint.records.get(owner, {})
        if "done" in old and (old.get("rule"), old.get("outputs")) == (instance.step.rule.name, keys):
            checkpoint.records[instance.name] = {**old, "name": instance.name}
            for key in (*keys, *old["done"].get("members", ())):
                if (stamp := stamps.known.get(key)) and stamp.owner == owner:
                    stamps.put(key, stamp._replace(owner=instance.name))
            has_news = True
    return has_news


def grown(freshness: Freshness) -> Freshness:
    """Answer each question for which nothing has to run any more, and plan again."""
    with no_garbage_collection():
        while findings := _answers(freshness):
            freshness = freshness.anew(freshness.plan.replan(findings))
    return freshness


def _answers(freshness: Freshness) -> Findings | None:
    plan, findings = freshness.plan, freshness.plan.findings
    for node, question in plan.questions.items():
        if node in freshness.forecast.to_run:
            continue
        if isinstance(question, OpenSplit):
            # Under --samples a maker of its files may be skipped, and there may then be none to split.
            if question.stand_ins and all(one in freshness.forecast.skipped for one in question.stand_ins):
                continue
            files = freshness.inputs.listing(question.step, as_glob(question.glob.pattern)).matches
            findings = replace(findings, splits={**findings.splits, question.step.rule.name: files})
            continue
        is_skipped = question in freshness.forecast.skipped
        manifest = None if is_skipped else read_manifest(os.path.join(plan.directory, question.manifest or ""))
        findings = replace(findings, manifests={**findings.manifests, question.name: manifest})
        # What led to the finding stays as it is, or the finding would outdate its own cause.
        before = with_ancestors({node}, plan.nodes)
        freshness.progress.settled.update(one.name for one in before if isinstance(one, Instance))
    return None if findings is plan.findings else findings


def source_test(site: Site) -> Exists:
    """Whether a file is there that a clean run would start with. It reads the checkpoint only if it is asked."""
    directory, rule_file = site.options.directory, RuleFile(site.options)
    checkpoint: Callable[[], Checkpoint] = functools.cache(
        lambda: read_checkpoint(StateFolder(directory, site.settings).path)
    )

    def is_source(path: str) -> bool:
        if not os.path.exists(os.path.join(directory, path)):
            return False
        return not rule_file.owns(checkpoint().files.get(path_key(path or ".", directory)))

    return is_source
