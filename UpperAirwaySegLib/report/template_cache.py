"""A cache of compiled templates, since compiling takes longer than rendering. It needs jinja2."""

from contextlib import suppress

from jinja2 import BytecodeCache, FileSystemBytecodeCache
from jinja2.bccache import Bucket

from ..version import VERSION

#: Jinja's key omits the environment's options, which another version may change.
_FILE_PATTERN = f"UpperAirwaySeg-{VERSION}-%s.cache"


class TemplateCache(BytecodeCache):
    """Jinja's cache in the user's private temporary directory, whose failure is only a cache miss.

    It holds code, and no page's content. The directory may be read-only or full, or belong to
    another user, for which Jinja raises ``RuntimeError``. It is verified at each access, because
    the system may delete it while Slicer runs.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, RuntimeError):
            FileSystemBytecodeCache(pattern=_FILE_PATTERN).load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, RuntimeError):
            FileSystemBytecodeCache(pattern=_FILE_PATTERN).dump_bytecode(bucket)
