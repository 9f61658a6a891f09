"""The `crab:` section of global.yaml."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

from FLAF.registry.options import require_minimum

_SITE = r"T[0-3]_[A-Z]{2}_[A-Za-z0-9_]+"
_SITE_PATTERN = r"(T[0-3]?(_[A-Za-z0-9_]*)?)?\*[A-Za-z0-9_*]*"


@dataclass(frozen=True)
class CrabSite:
    """The `crab` section. Idle jobs are sent again if a field changes, unless it has repr=False."""

    #: A site at which the user may write. FLAF stores nothing there, but CRAB requires one.
    storage_site: str | None = None
    whitelist: tuple[str, ...] = ()
    blacklist: tuple[str, ...] = ()
    #: The least memory that a job asks for.
    memory_mb: int = 2000
    environment: dict[str, int | float | str] = field(default_factory=dict)
    #: Shell commands that set up CMSSW and the client. They run before each of its commands.
    setup: str = field(default="", repr=False)
    myproxy_server: str = field(default="myproxy.cern.ch", repr=False)
    #: Variables that the analysis code reads, whose values other CMS members may see.
    public_variables: tuple[str, ...] = field(default=(), repr=False)
    #: Whether the workers have the same interpreter under /usr as this host.
    allow_system_python: bool = field(default=False, repr=False)
    #: How long an answer of `crab status` is used.
    status_minutes: float = field(default=5.0, repr=False)
    #: How long work that is ready waits for more, so that all of it goes in one CRAB task.
    wave_minutes: float = field(default=20.0, repr=False)

    def __post_init__(self) -> None:
        require_minimum(self, 1, "memory_mb")
        require_minimum(self, 0, "status_minutes", "wave_minutes")
        if self.storage_site is not None and not re.fullmatch(_SITE, self.storage_site):
            raise ValueError(
                f"storage_site: {self.storage_site!r} is no CMS site name, such as T3_CH_CERNBOX."
            )
        for key in ("whitelist", "blacklist"):
            for name in getattr(self, key):
                if not re.fullmatch(f"{_SITE}|{_SITE_PATTERN}", name):
                    raise ValueError(
                        f"{key}: {name!r} is neither a CMS site name, such as T2_CH_CERN, nor a "
                        "pattern, such as T2_*."
                    )
        if self.whitelist and all(name.startswith("T1") for name in self.whitelist):
            raise ValueError(
                "whitelist has only Tier-1 sites, to which CRAB sends no such jobs. Add others."
            )
        for allowed, banned in product(self.whitelist, self.blacklist):
            if _overlap(allowed, banned):
                raise ValueError(
                    f"whitelist has {allowed} and blacklist has {banned}, and CRAB uses a site "
                    "that is in both lists. Narrow the whitelist, or give only the blacklist."
                )
        for name in self.environment:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(
                    f"environment: {name!r} is not a usable name. Use letters, digits and '_'."
                )


def _overlap(one: str, other: str) -> bool:
    """Says whether a site may match both names or patterns, as with T2_* and *_US_*."""
    words = {"XX", *re.findall(r"[A-Za-z0-9]+", f"{one} {other}")}
    countries = [word for word in words if re.fullmatch("[A-Z]{2}", word)]
    sites = ("T{}_{}_{}".format(*parts) for parts in product("0123", countries, words))
    return any(fnmatchcase(site, one) and fnmatchcase(site, other) for site in (one, other, *sites))
