"""What a bash statement names, and whether that has changed.

`syntax` parses a statement, `shell` follows it as bash would, `words` expands its words, and `programs` says what each
command does with its arguments. The result is a `Uses`, which `shapes` reuses for similar statements. `snapshot` stamps
its paths, and later compares them. `products` does the like for what it makes.
"""

from gridflow.inputs.products import appended, note_products, promised, touched, why_spoiled, written
from gridflow.inputs.snapshot import Change, Files, named, paths_in
from gridflow.inputs.variables import variables_digest

__all__ = [
    "Change",
    "Files",
    "appended",
    "named",
    "note_products",
    "paths_in",
    "promised",
    "touched",
    "variables_digest",
    "why_spoiled",
    "written",
]
