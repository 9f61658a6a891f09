"""Numbers and truth values that the analyst's own settings hold in quotes.

Such a value is text, as YAML says: `"2018"` may be the name of a year. But Python would make
`"20" * 2` into `"2020"`, take `"false"` for true and find no number equal to `"13"`, all without a
word. So these uses are errors here, which name the key.
"""

import operator
import re
from collections.abc import Callable
from numbers import Number
from typing import Any

from FLAF.errors import ConfigError

_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class QuotedText(str):
    """Text that would be a number or a truth value without its quotes, and cannot act as one."""

    #: Names the setting, as in `events.config['cuts']['pt']`.
    key: str
    unquoted: float
    # With this, `array * text` calls our `__rmul__`, set below, and likewise for other operators.
    __array_ufunc__ = None

    @property
    def advice(self) -> str:
        """The sentence that names the setting and says what to change."""
        meant = "truth value" if isinstance(self.unquoted, bool) else "number"
        return f'{self.key} is the text "{self}". To use it as a {meant}, drop its quotes.'

    def __bool__(self) -> bool:
        if not self.unquoted:
            raise ConfigError(self.advice)
        return True


def _text_only(function: Callable[[Any, Any], Any], order: int) -> Callable[[QuotedText, Any], Any]:
    def method(self: QuotedText, other: Any) -> Any:
        dtype = getattr(other, "dtype", None)
        is_numeric = isinstance(other, Number) or hasattr(type(other), "__array__")
        if is_numeric and getattr(dtype, "kind", "f") not in "OSU":
            raise ConfigError(self.advice)
        if isinstance(other, QuotedText):
            result = function(*(str(self), str(other))[::order])
            # As text, "9" is above "10".
            if function in _ORDERINGS and result != function(self.unquoted, other.unquoted):
                raise ConfigError(self.advice)
            return result
        return function(*(str(self), other)[::order])

    return method


_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
for _function in (*_ORDERINGS, operator.eq, operator.ne):
    setattr(QuotedText, f"__{_function.__name__}__", _text_only(_function, 1))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "pow", "and", "or"):
    setattr(QuotedText, f"__{_name}__", _text_only(getattr(operator, f"__{_name}__"), 1))
    setattr(QuotedText, f"__r{_name}__", _text_only(getattr(operator, f"__{_name}__"), -1))


def as_setting(written: Any, key: str, quoted: dict[str, QuotedText]) -> Any:
    """Copy a YAML value for the analyst's code, with each quoted number as a `QuotedText`.

    `key` is how the code spells the setting, for messages. Each `QuotedText` is added to `quoted`.
    """
    if isinstance(written, dict):
        return {name: as_setting(one, f"{key}[{name!r}]", quoted) for name, one in written.items()}
    if isinstance(written, list):
        return [as_setting(one, f"{key}[{at}]", quoted) for at, one in enumerate(written)]
    if not isinstance(written, str):
        return written
    unquoted = float(written) if _NUMBER.fullmatch(written) else _TRUTH.get(written.lower())
    if unquoted is None:
        return written
    text = quoted[key] = QuotedText(written)
    text.key, text.unquoted = key, unquoted
    return text
