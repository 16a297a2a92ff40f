"""[[references]] and `reference_dir`, turned into rules and config values."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from gridflow.errors import ConfigError, did_you_mean
from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import AUTO, Defaults, Reference, Rule
from gridflow.workflow.read.templates import Parser
from gridflow.workflow.read.workflow import Index, RuleSource, Workflow

_FOLDER = "{config.reference_dir}"
_GENOME = f"{_FOLDER}/genome.fa"
_DERIVED_PATHS = {
    "reference_fasta": "genome.fa",
    "gene_annotation": "genes.gtf",
    "samtools_faidx": "genome.fa.fai",
    "bwa_index": "bwa/genome.fa",
    "bwamem2_index": "bwamem2/genome.fa",
    "bowtie2_index": "bowtie2/genome.fa",
    "minimap2_index": "genome.fa.mmi",
    "star_index": "star",
    "hisat2_index": "hisat2/genome.fa",
    "gatk_dict": "genome.dict",
}
_STAR = "STAR --runMode genomeGenerate --runThreadN {threads} --genomeFastaFiles {source:q} --genomeDir"
# What each adds to its derived path to give its output, and its command.
_DERIVED_BUILDS = {
    "samtools_faidx": ("", "samtools_faidx"),
    "bwa_index": (".bwt", "bwa_index"),
    "bwamem2_index": (".0123", "bwa-mem2 index -p {config.bwamem2_index:q} {source:q}"),
    "bowtie2_index": (".1.bt2", "bowtie2-build --threads {threads} {source:q} {config.bowtie2_index:q}"),
    "minimap2_index": ("", "minimap2 -t {threads} -d {output:q} {source:q}"),
    "star_index": ("/SAindex", _STAR + " {config.star_index:q} --sjdbGTFfile {config.gene_annotation:q}"),
    "hisat2_index": (".1.ht2", "hisat2-build -p {threads} {source:q} {config.hisat2_index:q}"),
    "gatk_dict": ("", "samtools dict -o {output:q} {source:q}"),
}
_BUILDERS = {
    "samtools_faidx": "samtools faidx {source:q}",
    "picard_dict": "picard CreateSequenceDictionary R={source:q} O={output:q}",
    "bwa_index": "bwa index -p {params.prefix:q} {source:q}",
    "star_index": f"mkdir -p {{output:q}} && {_STAR} {{output:q}}",
    "bismark_index": "bismark_genome_preparation {source:q}",
}
_BWA_ENDINGS = (".bwt", ".amb", ".ann", ".pac", ".sa")
_INDEX_ENDING = re.compile(r"\.(bwt|amb|ann|pac|sa|0123|bwt\.2bit\.64|(rev\.)?\d\.(bt2|ht2)l?|fai|gzi|tbi|csi)\Z")
_BWA_WITH_PREFIX = re.compile(r"\bbwa\s+index\b[^;&|\n]*-p\s*[\"']?\{output(:q)?\}")


def add_rules(workflow: Workflow, defaults: Defaults, is_asked_for: bool) -> None:
    """`is_asked_for` says that `reference_dir` stands at the top of the file, and is no mere config value."""
    config, tables = workflow.config, workflow.references
    derived = [key for key in _DERIVED_PATHS if key not in config.values] if config.values.get("reference_dir") else []
    is_asked_for = is_asked_for or _names_any(workflow, derived)
    config.values.update((key, f"{_FOLDER}/{_DERIVED_PATHS[key]}") for key in derived)
    for reference, _, _ in tables:
        config.values.setdefault(reference.name, _with_folder(reference.output))
    is_derived = bool(derived) and not tables
    if is_derived and is_asked_for:
        tables = [(reference, workflow.location, defaults) for reference in _derived_references(workflow, derived)]
        if tables and len(set(_resolved(workflow, _GENOME, "{config.reference_fasta}"))) > 1:
            message = "is not the genome of the derived indexes, which are of genome.fa: declare [[references]] for it"
            workflow.location.warn("config.reference_fasta", message)
    elif is_derived:
        advice = "use one, such as {config.bwa_index}, or move reference_dir to the top of the file"
        workflow.location.warn("config.reference_dir", f"builds no index, since no rule uses a derived path: {advice}")
    taken = {source.rule.name for source in workflow.rules}
    sources: dict[str, RuleSource] = {}
    for reference, file, its_defaults in tables:
        name = f"reference::{reference.name}" if reference.name in taken else reference.name
        location = replace(file, rule=name)
        if name in sources:
            location.error("name", "two references have this name: rename one")
        elif source := _as_rule(workflow, reference, location, its_defaults, is_derived):
            sources[name] = source
    workflow.rules = [*sources.values(), *workflow.rules]


def _names_any(workflow: Workflow, keys: list[str]) -> bool:
    text = repr([workflow.config.values, [source.rule for source in workflow.rules]]) if keys else ""
    return any(re.search(rf"\{{config\.{key}\b", text) for key in keys)


def _derived_references(workflow: Workflow, keys: list[str]) -> Iterator[Reference]:
    """Not those whose path the user has set, or that a rule makes."""
    written = set(_written_outputs(workflow))
    for name, (ending, build) in _DERIVED_BUILDS.items():
        path = f"{_FOLDER}/{_DERIVED_PATHS[name]}"
        if name in keys and written.isdisjoint(_resolved(workflow, path, path + ending)):
            yield Reference(name=name, source=_GENOME, output=path + ending, build=build, memory=AUTO)


def _written_outputs(workflow: Workflow) -> Iterator[str]:
    for output in (source.rule.output for source in workflow.rules):
        yield from _resolved(workflow, *(output.values() if isinstance(output, dict) else output))


def _resolved(workflow: Workflow, *texts: str) -> Iterator[str]:
    """Those that hold no wildcard. Their mistakes are reported when the rule is expanded."""
    for text in texts:
        with contextlib.suppress(ConfigError):
            yield os.path.normpath(Parser(workflow.config, {}).constant(text))


def _as_rule(
    workflow: Workflow, reference: Reference, location: Location, defaults: Defaults, is_derived: bool
) -> RuleSource | None:
    parser = Parser(workflow.config, {})
    try:
        output = parser.constant(_with_folder(reference.output))
        source = parser.constant(_with_folder(reference.source or ""))
        command, outputs, prefix = _build(reference.build, source, output)
    except ConfigError as error:
        location.error("references", error)
        return None
    rule = Rule(
        name=str(location.rule),
        input=[source] if source else [],
        output=outputs,
        shell=_with_folder(command),
        params={"prefix": prefix} if "{params.prefix" in command else {},
        threads=reference.threads,
        memory=reference.memory,
        environment=reference.environment,
    )
    values = (f"{{config.{key}}}" for key in ("reference_fasta", "gene_annotation") if f"{{config.{key}" in command)
    reads = [path for path in _resolved(workflow, *values) if path != os.path.normpath(source)]
    bare = defaults.model_copy(update={"environment": None, "pack": None})
    return RuleSource(rule, location, bare, index=Index(*_names(output, source), reads, is_derived))


def _build(build: str, source: str, output: str) -> tuple[str, list[str], str]:
    """The command, its outputs and, for bwa, their common start."""
    prefix, outputs = _INDEX_ENDING.sub("", output), [output]
    if is_builder := bool(re.fullmatch(r"[\w-]+", build, re.A)):
        if build not in _BUILDERS:
            hint = did_you_mean(build, _BUILDERS)
            raise ConfigError(f'there is no builder "{build}": write a command, or one of {", ".join(_BUILDERS)}{hint}')
        if not source:
            raise ConfigError(f"the builder {build} needs a source: name the FASTA file or folder")
    command = _BUILDERS[build] if is_builder else build
    if build == "samtools_faidx" and os.path.normpath(output) != os.path.normpath(f"{source}.fai"):
        command += " --fai-idx {output:q}"
    if _BWA_WITH_PREFIX.search(build) and len(re.findall(r"(?<!dirname )\{output", build)) == 1:
        prefix, command = output, re.sub(r"\{output(?=(:q)?\})", "{params.prefix", command)
    if "{params.prefix" in command:
        # bwa makes no file of the prefix's own name.
        files = [prefix + ending for ending in _BWA_ENDINGS]
        outputs = sorted(files, key=lambda path: path != output)
    if not source and re.search(r"(?<!\$)\{source(:q)?\}", command):
        raise ConfigError("its build uses {source}: give it a source")
    return re.sub(r"(?<!\$)\{source(?=(:q)?\})", "{input", command), outputs, prefix


def _names(output: str, source: str) -> tuple[list[str], list[str]]:
    """A program finds an index by its prefix or its folder, or beside the file that it is of."""
    output, source = os.path.normpath(output), os.path.normpath(source)
    prefix, folder = _INDEX_ENDING.sub("", output), os.path.dirname(output)
    if prefix == source or output == f"{os.path.splitext(source)[0]}.dict":
        return [output, *[source + ending for ending in _BWA_ENDINGS if output.endswith(_BWA_ENDINGS)]], [source]
    return [prefix], [folder] if folder and not source.startswith(f"{folder}/") else []


def _with_folder(text: str) -> str:
    return re.sub(r"(?<!\$)\{reference_dir(?=(:q)?\})", "{config.reference_dir", text)
