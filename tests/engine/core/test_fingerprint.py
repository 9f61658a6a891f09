from dataclasses import dataclass, field

from FLAF.engine.core.fingerprint import digest, field_digests


@dataclass
class Released:
    cut: str = "true"


@dataclass
class Extended(Released):
    weight: str | None = field(default=None, metadata={"since": "0.2"})
    renamed: dict = field(default_factory=dict, metadata={"since": "0.2"})


def test_a_new_field_counts_only_once_it_leaves_its_default():
    assert field_digests(Extended()) == field_digests(Released())
    assert digest({"nested": Extended()}) == digest({"nested": Released()})
    assert set(field_digests(Extended(weight="w"))) == {"setting cut", "setting weight"}
    assert digest(Extended(renamed={"a": "b"})) != digest(Released())
