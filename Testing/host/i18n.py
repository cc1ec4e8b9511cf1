"""A fake of ``slicer.i18n``, which the wheel lacks. It uses the installed Qt translators."""

import sys


def translate(context, text):
    from PyQt5 import QtCore  # pytest also loads this module where there is no Qt

    return QtCore.QCoreApplication.translate(context, text.encode())


def tr(text):
    """The context is the caller's package and module, as in ``panel.jobs``."""
    return translate(".".join(sys._getframe(1).f_globals["__name__"].split(".")[-2:]), text)
