"""A job that fails on a full disk cannot say so, since its log is on that disk too."""

from __future__ import annotations

import errno
import os
import tempfile

# More than the files that have gone since the job ended, such as its script.
_TRIAL_BYTES = 1 << 18


def why_no_room(folder: str) -> str:
    """Empty if there is room. Only a write shows a quota, and it must not be one that compresses to nothing."""
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(os.urandom(_TRIAL_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"the disk is full or its quota is used up ({error.strerror}): make room, then run again"
    return ""
