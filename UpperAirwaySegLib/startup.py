"""Faster start-up and exit for the processes that only run inference: commands and workers.

The Python API applies none of these settings, because the calling program owns its process.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader
from pathlib import Path
from threading import Thread
from types import ModuleType

#: The net number of allocations between two collections. Importing torch makes about 200,000.
GC_THRESHOLD = 500_000
#: The order in which torch loads its parts is fragile, so it is changed only where that has been
#: tested: in this release, on Linux, and without a GPU driver, which has one of these files.
TESTED_TORCH_RELEASE = "2.16."
GPU_DEVICE_FILES = ("/dev/dxg", "/dev/kfd", "/dev/nvidiactl")
#: By importing module: what torch imports for compiling, exporting, quantizing and downloading.
LAZY_TORCH_IMPORTS = {
    "torch": {
        "torch",  # only for LAZY_TORCH_NAMES
        "torch._higher_order_ops",
        "torch._lobpcg",
        "torch._native",
        "torch.distributed._meta_registrations",
        "torch.func",
        "torch.fx.experimental.sym_node",
        "torch.nn.intrinsic",
        "torch.nn.qat",
        "torch.nn.quantizable",
        "torch.nn.quantized",
    },
    "torch._logging._internal": {"torch._guards", "torch.fx.traceback"},
    "torch.hub": {"urllib.request"},
}
#: Of torch's own ``from torch import ...`` statements, those with one of these names are lazy.
LAZY_TORCH_NAMES = {"_meta_registrations", "compiler", "export", "masked", "quantization"}
#: SciPy imports every public submodule of NumPy, and never uses these.
LAZY_NUMPY_MODULES = ("numpy.f2py", "numpy.testing")
#: With nibabel, these load all the extension modules that reading a NIfTI or NRRD file needs.
NATIVE_READER_MODULES = ("csv", "hashlib", "json", "PIL.Image", "scipy.ndimage", "uuid")


def configure_process() -> None:
    """Make imports and tensor allocations cheaper. Call this before importing NumPy or torch."""
    gc.set_threshold(GC_THRESHOLD)
    # With transparent huge pages, a new tensor causes one page fault for each 2 MB instead of 4 kB.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # NumPy's matrices here are small, and its idle threads would spin on torch's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _DeferringFinder())
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(_is_lazy_import)


def preload_torch() -> None:
    """Start to load torch's shared libraries on another core. Call this before reading a scan."""
    # With a library path, only torch's own order of loading selects its bundled CUDA libraries.
    if "torch" in sys.modules or os.environ.get("LD_LIBRARY_PATH"):
        return
    if (torch_directory := _find_tested_torch()) is None:
        return
    import ctypes

    # The dynamic linker loads one library at a time, so the caller would wait for the thread.
    _import_nibabel()
    for name in NATIVE_READER_MODULES:
        import_module(name)
    # ctypes releases the GIL for this call, unlike for its own loading of a library.
    dlopen = ctypes.CDLL(None).dlopen
    library_path = os.fsencode(torch_directory / "lib" / "libtorch.so")
    Thread(target=dlopen, args=(library_path, os.RTLD_LAZY)).start()


def run_short_lived(main: Callable[[], int]) -> int:
    """Run ``main`` as the whole of this process, and return its exit status.

    Once threads have ended and exit handlers have run, the process exits without finalizing the
    interpreter or unloading torch.
    """
    exit_status: int | None = None

    @atexit.register  # handlers run in reverse order, so this one is the last
    def exit_immediately() -> None:
        if exit_status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_status)

    configure_process()
    exit_status = main()
    return exit_status


def _import_nibabel() -> None:
    """Import nibabel without pydicom, which it needs only for extensions that are never read."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]


@cache
def _find_tested_torch() -> Path | None:
    """Return the directory of torch without importing it, or None if this set-up is untested."""
    if sys.platform != "linux" or any(Path(name).exists() for name in GPU_DEVICE_FILES):
        return None
    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    directory = Path(spec.origin).parent
    is_tested = any(directory.parent.glob(f"torch-{TESTED_TORCH_RELEASE}*.dist-info"))
    return directory if is_tested else None


def _is_lazy_import(importer: str | None, module: str, names: tuple[str, ...] | None) -> bool:
    """Filter the imports that are declared lazy. Python passes only those."""
    return not importer == module == "torch" or not LAZY_TORCH_NAMES.isdisjoint(names or ())


class _DeferringFinder:
    """Selects the loaders of the modules that are lazy, or whose imports are."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: object = None
    ) -> ModuleSpec | None:
        if name not in LAZY_NUMPY_MODULES and name not in LAZY_TORCH_IMPORTS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        if name in LAZY_NUMPY_MODULES:  # NumPy imports them in a function, where no import is lazy
            spec.loader = LazyLoader(spec.loader)
        elif _find_tested_torch():
            spec.loader = _TorchLoader(name, spec.loader.path)
        return spec


class _TorchLoader(SourceFileLoader):
    """Declares ``LAZY_TORCH_IMPORTS`` in a module before it runs. Python 3.12 ignores that."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = LAZY_TORCH_IMPORTS[self.name]
        super().exec_module(module)
