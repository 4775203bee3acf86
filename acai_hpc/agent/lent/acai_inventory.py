"""Lists the running Python's packages. Run as a program, it prints them and where it looked."""

from __future__ import annotations

import os
import sys


def inventory(folders: list[str]) -> dict[str, object]:
    # The folders' names are enough, and importlib.metadata would open a file for each package.
    packages: dict[str, str] = {}
    for folder in filter(os.path.isdir, folders):
        for entry in sorted(os.listdir(folder)):
            stem, kind = os.path.splitext(entry)
            name, _, rest = stem.partition("-")
            if kind in (".dist-info", ".egg-info") and rest:
                name = name.lower().replace("_", "-").replace(".", "-")
                packages.setdefault(name, rest.partition("-")[0])
    version = sys.version.split()[0]
    return {"format": 1, "prefix": sys.prefix, "python": version, "packages": packages}


if __name__ == "__main__":
    import json

    _folders = sys.path[1:]
    _watched = [os.path.realpath(sys.executable), *_folders]
    print(json.dumps({"format": 1, "inventory": inventory(_folders), "watched": _watched}))
