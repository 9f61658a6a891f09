"""The `slurm:` section of global.yaml: what one cluster wants of every job."""

import re
from dataclasses import dataclass, field

#: The sbatch options that FLAF sets itself, each with how to get its effect, if that is possible.
_RESERVED = {
    **dict.fromkeys(("job-name", "chdir", "output", "error", "input", "open-mode", "wrap"), ""),
    **dict.fromkeys(("array", "wait", "test-only", "clusters", "quiet", "export"), ""),
    **dict.fromkeys(("nodes", "ntasks"), ""),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), " Use slurm.memory_mb."),
    "time": " Use --max-runtime or slurm.max_hours.",
    "cpus-per-task": " Use --n-cpus.",
}


@dataclass(frozen=True)
class SlurmSite:
    partition: str | None = None
    #: Some sites number their accounts.
    account: int | str | None = None
    qos: str | None = None
    #: The least memory that a job asks for.
    memory_mb: int | None = None
    #: The most time that a job asks for: the limit of the partition or the QOS.
    max_hours: float | None = None
    environment: dict[str, int | float | str] = field(default_factory=dict)
    #: Further long options of sbatch, without the dashes. `true` is for one that takes no value.
    options: dict[str, bool | int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, value in {"memory_mb": self.memory_mb, "max_hours": self.max_hours}.items():
            if value is not None and not 0 < value < float("inf"):
                raise ValueError(f"{key} must be a number above 0.")
        for name in self.environment:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"environment: {name!r} is not the name of a variable.")
        for name in self.options:
            if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
                raise ValueError(
                    f"options: {name!r} is not a long option of sbatch without its dashes, such "
                    "as `constraint` or `mail-type`."
                )
            # sbatch accepts abbreviated options.
            if whole := min((key for key in _RESERVED if key.startswith(name)), default=None):
                raise ValueError(
                    f"options: FLAF sets or relies on --{whole}.{_RESERVED[whole] or ' Remove it.'}"
                )
