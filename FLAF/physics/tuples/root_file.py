"""Opens a ROOT file for reading, as quickly as uproot can."""

import weakref
from collections.abc import Mapping
from typing import Any

import uproot

from FLAF.physics.tuples.codecs import use_fast_decoders
from FLAF.physics.tuples.lazy_branches import BranchList, DeferredArrays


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

    def tree(self, name: str) -> Any:
        """Return a TTree whose branches are each parsed when first used, or an RNTuple.

        `tree.keys()`, and `tree[name]` for an absent name, parse them all: use `branches_of`.
        """
        directory, usual = self.root_directory, self.class_named("TObjArray")
        deferred = self._named["TObjArray", None] = DeferredArrays(usual)
        try:
            tree = directory[name]
        finally:
            self._named["TObjArray", None] = usual
        if deferred.branches is not None:
            tree._lookup = deferred.branches
            tree.members["fBranches"] = BranchList(deferred.branches)
        return tree

    def class_named(self, classname: str, version: Any = None) -> Any:
        """Remember the answer, which uproot works out anew some ten times for each branch."""
        if (classname, version) not in self._named:
            self._named[classname, version] = super().class_named(classname, version)
        return self._named[classname, version]


def branches_of(tree: Any) -> Mapping[str, Any]:
    """Return a TTree's branches or an RNTuple's fields by name, without parsing any branch."""
    is_ttree = isinstance(tree, uproot.TTree)
    return tree._lookup if is_ttree else {field.name: field for field in tree.fields}
