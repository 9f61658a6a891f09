"""The `htcondor:` section of global.yaml: what one pool wants of every job."""

import math
import re
from dataclasses import dataclass, field

#: The submit commands that FLAF sets itself, and relies on.
_RESERVED = {
    *("executable", "arguments", "initialdir", "initial_dir", "iwd", "input", "output", "error"),
    *("transfer_executable", "transfer_input_files", "transfer_output_files", "output_destination"),
    *("should_transfer_files", "when_to_transfer_output", "request_cpus", "priority", "queue"),
    *("periodic_remove", "periodic_release", "on_exit_remove", "max_retries", "retry_until"),
    *("max_materialize", "max_idle", "leave_in_queue"),
}
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


@dataclass(frozen=True)
class CondorSite:
    #: The schedd to submit to, if not the default one.
    schedd: str | None = None
    #: A ClassAd expression.
    requirements: str | None = None
    container_image: str | None = None
    #: Job attributes. A string is text, never an expression.
    classads: dict[str, bool | int | float | str] = field(default_factory=dict)
    environment: dict[str, int | float | str] = field(default_factory=dict)
    #: Further commands in HTCondor's submit language, macros and expressions included.
    submit: dict[str, bool | int | float | str] = field(default_factory=dict)
    #: The attribute that tells the pool a job's runtime in seconds, if any. The default is CERN's.
    runtime_attribute: str | None = "MaxRuntime"
    #: Whether jobs get the Kerberos ticket. By default, if the pool is set up to pass it on.
    send_credential: bool | None = None

    def __post_init__(self) -> None:
        names = {
            "classads": (self.classads, rf"\+?(?!(?i:flaf)){_NAME}"),
            "environment": (self.environment, _NAME),
            "submit": (self.submit, rf"(\+|(?i:my)\.)?(?!(?i:(my\.)?flaf)){_NAME}"),
            "runtime_attribute": (filter(None, [self.runtime_attribute]), rf"\+?{_NAME}"),
        }
        for key, (given, pattern) in names.items():
            for name in given:
                if not re.fullmatch(pattern, name):
                    raise ValueError(
                        f"{key}: {name!r} is not a usable name. Use letters, "
                        "digits and '_'; attributes that start with Flaf are FLAF's own."
                    )
        for name in self.submit:
            if name.lower() in _RESERVED:
                raise ValueError(f"submit: FLAF sets or relies on {name!r}. Remove it.")
        lines = {"schedd": self.schedd, "container_image": self.container_image}
        for name, value in (lines | self.classads).items():
            if re.search(r"[\r\n\0]", str(value)):
                raise ValueError(f"the value of {name} must be one line.")

    @property
    def memory_mb(self) -> int:
        """The `request_memory` under `submit`, or 0 if there is none or it is an expression."""
        text = {name.lower(): str(value) for name, value in self.submit.items()}
        found = re.fullmatch(
            r"\s*(\d+\.?\d*)\s*(?:([KMGT])B?)?\s*", text.get("request_memory", "").upper()
        )
        return math.ceil(float(found[1]) * _MEGABYTES[found[2] or "M"]) if found else 0
