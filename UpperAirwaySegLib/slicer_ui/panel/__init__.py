"""The module's Qt panel. This is the only package that imports ``qt``."""
