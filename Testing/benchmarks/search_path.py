"""Importing this module makes ``support``, ``host`` and an uninstalled library importable.

Python puts only a script's own directory on ``sys.path``.
"""

import sys
from pathlib import Path

_TESTING_DIRECTORY = Path(__file__).resolve().parents[1]

sys.path += [str(_TESTING_DIRECTORY), str(_TESTING_DIRECTORY.parent)]
