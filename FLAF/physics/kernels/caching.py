"""A cache for methods that is freed with its object, as the arrays of a chunk must be."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def cached_method(method: Method) -> Method:
    """Cache a method's results on its object, keyed by the positional arguments.

    `functools.cache` would keep every object alive, or make a cycle if it were set per object.
    """
    attribute = f"_results_of_{method.__name__}"

    @wraps(method)
    def cached(self: Any, *arguments: Any) -> Any:
        results = vars(self).setdefault(attribute, {})
        if arguments not in results:
            results[arguments] = method(self, *arguments)
        return results[arguments]

    return cast(Method, cached)
