"""Find the files in which a step left a URL. It may hold private data, so a later task must not take it for a link."""

import re

from conway.execution import files
from conway.execution.snapshot_store import Changes, Store
from conway.execution.tree import UNREADABLE, Entry, Tree, is_stored

URL = re.compile(r"https?://[^\s<>\"'`\\]+", re.I)
MAX_SEARCHED = 1_000_000  # bytes


def in_changes(kept: Store, tree: Tree, changes: Changes) -> list[str]:
    """Return the paths that have, or may have, a URL that they did not have before."""
    found = []
    for path, (before, after) in changes.items():
        # A file can be opened in a folder that cannot be listed.
        if after and (after.is_file or after.content == UNREADABLE) and not tree.git_root(path):
            urls = _urls(kept, after)
            if urls is None or (urls and not urls <= (_urls(kept, before) or set())):
                found.append(path)
    return found


def _urls(kept: Store, entry: Entry | None) -> set[str] | None:
    """Return the URLs that the model could be shown in a file, or None if they cannot be told."""
    if not (entry and is_stored(entry)) or entry.size > MAX_SEARCHED:
        return None
    data = b"".join(kept.read(entry))
    return None if files.media_type(data) else set(URL.findall(files.decode(data) or ""))
