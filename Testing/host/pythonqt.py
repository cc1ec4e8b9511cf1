"""PyQt5 with PythonQt's rules. It raises where PythonQt would only print a warning."""

import os
import re
import types
import weakref

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from PyQt5 import QtCore, QtGui, QtWidgets, sip, uic

#: The exceptions of slots and overrides, which PythonQt would only print. Any entry fails a test.
slot_errors = []


def wrap(value):
    """Convert a PyQt5 ``value`` to what PythonQt would return."""
    if isinstance(value, list | tuple):
        return tuple(wrap(item) for item in value)
    if isinstance(value, QtCore.Qt.Alignment):
        return int(value)
    return ObjectProxy(value) if isinstance(value, sip.simplewrapper) else value


def unwrap(value):
    """Return the PyQt5 object behind ``value``, or ``value`` itself if it is not a proxy."""
    return value._wrapped if isinstance(value, ObjectProxy) else value


def _wrap_method(method):
    """Return a version of ``method`` that converts its values and rejects keyword arguments."""
    return lambda *args: wrap(method(*map(unwrap, args)))


def _call_from_qt(function, args):
    try:
        return function(*map(wrap, args))
    except Exception as error:
        slot_errors.append(error)
        return None


class ObjectProxy:
    """Properties are attributes, methods take no keywords, and no attribute can be added."""

    def __init__(self, wrapped):
        object.__setattr__(self, "_wrapped", wrapped)

    def _has_property(self, name):
        target = self._wrapped
        return isinstance(target, QtCore.QObject) and target.metaObject().indexOfProperty(name) >= 0

    def __getattr__(self, name):
        if name == "name" and self._has_property("objectName"):
            name = "objectName"
        if self._has_property(name):
            return wrap(self._wrapped.property(name))
        member = getattr(self._wrapped, name)
        if isinstance(member, QtCore.pyqtBoundSignal):
            raise AttributeError(f"connect to {name} by its signature, which can be checked")
        return _wrap_method(member) if callable(member) else member

    def __setattr__(self, name, value):
        if not self._has_property(name):
            raise AttributeError(f"{type(self._wrapped).__name__} has no property {name}")
        if value is None or not self._wrapped.setProperty(name, unwrap(value)):
            raise TypeError(f"{name} cannot be set to {value!r}")

    def connect(self, signature, slot):
        target = self._wrapped
        is_declared = signature in getattr(target, "CXX_SIGNATURES", ())
        if not is_declared and target.metaObject().indexOfSignal(signature) < 0:
            raise AttributeError(f"{type(target).__name__} has no signal {signature}")
        name, parameters = re.fullmatch(r"(\w+)\((.*)\)", signature).groups()
        parameter_count = len(parameters.split(",")) if parameters else 0
        getattr(target, name).connect(lambda *args: _call_from_qt(slot, args[:parameter_count]))
        return True


class SubclassProxy(ObjectProxy):
    """The base of a Python subclass of ``QT_CLASS``, whose overrides of virtual methods Qt calls.

    As in PythonQt, an instance can have new attributes, and Qt does not keep it alive.
    """

    QT_CLASS = None

    def __init__(self, *args):
        overrides = {
            name: self._make_override(name)
            for name, member in vars(type(self)).items()
            if callable(member) and not name.startswith("_") and hasattr(self.QT_CLASS, name)
        }
        qt_subclass = type(type(self).__name__, (self.QT_CLASS,), overrides)
        super().__init__(qt_subclass(*map(unwrap, args)))

    def __setattr__(self, name, value):
        if self._has_property(name):
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def _make_override(self, name):
        method_reference, base_class = weakref.WeakMethod(getattr(self, name)), self.QT_CLASS

        def call_override(qt_object, *args):
            method = method_reference()
            result = None if method is None else _call_from_qt(method, args)
            # PyQt5 aborts if an override that must return a value returns None.
            return getattr(base_class, name)(qt_object, *args) if result is None else unwrap(result)

        return call_override


class ClassProxy:
    """A Qt class, which can be instantiated and subclassed."""

    def __init__(self, qt_class):
        self._qt_class = qt_class

    def __call__(self, *args):
        return wrap(self._qt_class(*map(unwrap, args)))

    def __mro_entries__(self, _bases):
        return (type(self._qt_class.__name__, (SubclassProxy,), {"QT_CLASS": self._qt_class}),)

    def __getattr__(self, name):
        member = getattr(self._qt_class, name)
        if name == "getOpenFileName":  # PyQt5 also returns the selected filter, unlike C++
            return _wrap_method(lambda *args: member(*args)[0])
        if isinstance(member, QtCore.Qt.AlignmentFlag):
            return int(member)
        return member if isinstance(member, int) else _wrap_method(member)


class QUiLoader:
    def load(self, file):
        return wrap(uic.loadUi(file.fileName()))


def make_qt_module():
    """Return the replacement for Slicer's ``qt`` module."""

    def find_class(name):
        for package in (QtCore, QtGui, QtWidgets):
            if name.startswith("Q") and hasattr(package, name):
                return ClassProxy(getattr(package, name))
        raise AttributeError(name)

    module = types.ModuleType("qt")
    module.__getattr__ = find_class
    module.QUiLoader = QUiLoader
    return module
