"""Braces that stay in a command: which are a mistaken placeholder, and which belong to another language."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from gridflow.errors import did_you_mean
from gridflow.workflow.read.quoting import Gap, Quoting, gaps_between
from gridflow.workflow.read.samples import PAIR_FIELDS, SAMPLE_FIELDS
from gridflow.workflow.read.templates import Pieces, Placeholder, Quoted

_HAS_OWN_BRACES = re.compile(
    r"\b([gmn]?awk|bioawk|[jy]q|sed|e?grep|rg|perl|python[\d.]*|R|Rscript|julia|ruby|node|mlr|parallel|xargs|"
    r"cutadapt|seqkit|csvtk|kubectl|\w*latex)\b"
)
# As in %{http_code}, \begin{table}, HEAD^{tree}, {{name}} and f"{name}".
_FOREIGN_START = re.compile(r"""([%@^{]|\\\w*|\bf['"][^'"\n]*)\Z""")
_LOOK_BACK = 200
_DOCUMENTS = (Quoting.DOCUMENT, Quoting.LITERAL_DOCUMENT)


def mistaken(pieces: Pieces, unfilled: Collection[Placeholder], names: Collection[str]) -> Iterator[Placeholder]:
    """Those of `unfilled` that were probably meant to be filled. `names` are the workflow's wildcards."""
    parts: list[str] = [""]
    found: list[Placeholder] = []
    for piece in _flat(pieces):
        if isinstance(piece, str):
            parts[-1] += piece
        elif piece in unfilled:
            found.append(piece)
            parts.append("")
        else:
            parts[-1] += "x"
    verdicts: dict[tuple[Placeholder, Gap, bool], bool] = {}
    for placeholder, gap, before in zip(found, gaps_between(parts), parts, strict=False):
        case = (placeholder, gap, bool(_FOREIGN_START.search(before[-_LOOK_BACK:])))
        if case not in verdicts:
            verdicts[case] = _is_meant(*case, names)
    return iter(dict.fromkeys(case[0] for case, is_meant in verdicts.items() if is_meant))


def how_to_bind(name: str, known: Collection[str]) -> str:
    if name in SAMPLE_FIELDS and "pair_id" in known:
        return "a rule over pairs names its samples {experiment} and {control}"
    if name in SAMPLE_FIELDS:
        return "declare samples ([[sample_groups]], sample_pattern or --samples), and use it in input, output or shell"
    if name in PAIR_FIELDS:
        return "declare [[pairs]] or a pairs_file, and use it in input, output or shell"
    hint = _nearest_name(name, {*known, *SAMPLE_FIELDS})
    return f"declare it in [[values]], in a scatter or in the metadata of the rule's samples{hint}"


def _nearest_name(name: str, names: Collection[str], cutoff: float = 0.6) -> str:
    """A clause for a message. A column such as `Library ID` is often remembered by one of its words."""
    word = name.rpartition(".")[2].lower()
    longer = [known for known in names if len(word) > 3 and word in known.split("_")]
    return did_you_mean(word, names, cutoff) or did_you_mean(word, longer, 0)


def _is_meant(placeholder: Placeholder, gap: Gap, starts_foreign: bool, names: Collection[str]) -> bool:
    if placeholder.follows_dollar or ".." in placeholder.name:
        return False
    if placeholder.quoted or gap.quoting is Quoting.NONE or placeholder.name in (*SAMPLE_FIELDS, *PAIR_FIELDS):
        return True
    if gap.quoting is Quoting.COMMENT or starts_foreign:
        return False
    if gap.quoting in _DOCUMENTS or _HAS_OWN_BRACES.search(gap.command):
        return bool(_nearest_name(placeholder.name, names, 0.8))
    return True


def _flat(pieces: Pieces) -> Iterator[str | Placeholder]:
    for piece in pieces:
        if isinstance(piece, Quoted):
            yield "'"
            yield from (inner.replace("'", "") if isinstance(inner, str) else inner for inner in _flat(piece.pieces))
            yield "'"
        else:
            yield piece if isinstance(piece, str | Placeholder) else "x"
