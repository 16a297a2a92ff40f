"""What a bash statement names, and whether that has changed.

`syntax` parses a statement, `shell` follows it as bash would, `words` expands its words, and `programs` says what each
command does with its arguments. The result is a `Uses`, which `shapes` reuses for similar statements. `snapshot` stamps
its paths, and later compares them.
"""

from gridflow.inputs.snapshot import Change, Files, named, paths_in, written
from gridflow.inputs.variables import variables_digest

__all__ = ["Change", "Files", "named", "paths_in", "variables_digest", "written"]
