"""Comparing the results of two runs."""

import hashlib

import numpy as np


def stored_numbers(folder):
    """A digest of each table and array file under a folder, by its relative path."""
    digests = {}
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix == ".npz":
            # An npz file holds the time at which it was written.
            with np.load(path) as arrays:
                content = b"".join(name.encode() + arrays[name].tobytes() for name in arrays)
        elif path.suffix in (".csv", ".parquet", ".json"):
            content = path.read_bytes()
        else:
            continue
        digests[str(path.relative_to(folder))] = hashlib.sha256(content).hexdigest()
    assert digests, f"no results in {folder}"
    return digests
