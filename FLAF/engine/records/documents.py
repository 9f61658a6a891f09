"""The JSON that FLAF keeps for itself. Each document states the version of its format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from FLAF.errors import FormatError


def encode(version: int, content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": version, **content}, separators=(",", ":")).encode() + b"\n"


@contextmanager
def decoded(
    data: bytes | dict[str, Any], version: int, what: object, advice: str, *, key: str = "format"
) -> Iterator[dict[str, Any]]:
    """Yield a parsed document. An error in the block is reported as a damaged file."""
    try:
        document = data if isinstance(data, dict) else json.loads(data)
        if document[key] > version:
            raise FormatError(
                f"{what} has format {document[key]}, and this FLAF reads up to {version}. "
                "Upgrade FLAF."
            )
        yield document
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise FormatError(f"{what} is damaged ({error!r}). {advice}") from None
