"""Opens a ROOT file for reading, as quickly as uproot can."""

import weakref
from typing import Any

import uproot

from FLAF.physics.tuples.codecs import use_fast_decoders


class RootFile(uproot.ReadOnlyFile):  # type: ignore[misc]
    """A ROOT file open for reading, from a path, a URL or a file object, without caches."""

    def __init__(self, source: Any, **options: Any) -> None:
        self._release = weakref.finalize(self, use_fast_decoders())
        self._named: dict[tuple[str, Any], Any] = {}
        try:
            super().__init__(source, array_cache=None, use_threads=False, **options)
        except BaseException:
            self._release()
            raise

    def close(self) -> None:
        self._release()
        super().close()

    def class_named(self, classname: str, version: Any = None) -> Any:
        """Remember the answer, which uproot works out anew some ten times for each branch."""
        if (classname, version) not in self._named:
            self._named[classname, version] = super().class_named(classname, version)
        return self._named[classname, version]
