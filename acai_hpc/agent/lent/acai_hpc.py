"""`import acai_hpc` in a job: the installed package if there is one, else the client alone."""

import os
import sys
from importlib import import_module

_lent = os.path.dirname(__file__)
_entries = sys.path[:]
_client = import_module("acai_client")
del sys.modules["acai_hpc"]
sys.path[:] = [entry for entry in _entries if entry != _lent]
try:
    _installed = import_module("acai_hpc")
except (ImportError, SyntaxError):
    _installed = _client
finally:
    sys.path[:] = _entries
# A folder that happens to have this name imports as an empty package.
sys.modules["acai_hpc"] = _installed if hasattr(_installed, "log") else _client
