"""A minimal test host that replaces the Slicer application, around real MRML and real Qt.

The scene, its nodes, the module logics and ``slicer.util`` come from the slicer-core wheel. Qt is
PyQt5 behind a proxy that enforces PythonQt's rules. Only the application object, the layout
manager, the DICOM database, the scripted-module base classes, ``slicer.i18n``, ``SampleData``
and five widgets are fakes.
"""

import sys

from . import i18n

# The library's scene package imports it, and tests import that before there is an application.
sys.modules["slicer.i18n"] = i18n
