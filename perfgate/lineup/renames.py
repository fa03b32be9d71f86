"""Matches the cases of two versions of a suite."""

from collections import Counter
from collections.abc import Callable, Collection

from perfgate.run.exploration import Entry, Listing

Key = Callable[[str, Entry], str]
KEYS: tuple[Key, ...] = (
    lambda name, entry: name.partition("::")[2] if entry.signature else "",  # It has moved to another file.
    lambda _, entry: entry.signature,  # It has a new name.
    lambda _, entry: entry.place,  # It takes a parameter from code that has changed.
)


def old_names_in(old: Listing, new: Listing) -> dict[str, str]:
    """Gives the old name of each case in `new` that has one."""
    found = {name: name for name in new.cases if name in old.cases}
    for key in KEYS:
        now, was = _by_unique_key(new, found, key), _by_unique_key(old, set(found.values()), key)
        found |= {name: was[each] for each, name in now.items() if each in was}
    return found


def _by_unique_key(listing: Listing, taken: Collection[str], key: Key) -> dict[str, str]:
    keys = {name: key(name, entry) for name, entry in listing.cases.items() if name not in taken}
    counts = Counter(keys.values())
    return {each: name for name, each in keys.items() if each and counts[each] == 1}
