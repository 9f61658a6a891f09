"""The files of the submit host that a job starts from."""

import errno
import sys
from pathlib import Path

from FLAF.engine.backends.contract import WORKER, SubmissionPostponed
from FLAF.engine.bundles.environment import FRAMEWORK

_HINT = (
    "If it is on AFS or EOS, your Kerberos ticket or AFS token may have expired: `klist -f` and "
    "`tokens` show them, and `kinit && aklog` renews them."
)


def read_bootstrap() -> bytes:
    """bootstrap.sh, once the rest of the software tree has proved readable too.

    Raises SubmissionPostponed if any of it is not.
    """
    # A wheel has the script inside the package, and a checkout beside it.
    places = (FRAMEWORK / "bootstrap.sh", FRAMEWORK.parent / "bootstrap.sh")
    worker = FRAMEWORK.parent / f"{WORKER.replace('.', '/')}.py"
    try:
        for path in (worker, Path(sys.executable)):
            with path.open("rb") as file:
                file.read(1)
        return next(filter(Path.exists, places), places[-1]).read_bytes()
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0, "")
        raise SubmissionPostponed(
            f"Cannot read {error.filename or FRAMEWORK}: {error.strerror} "
            f"(errno {error.errno}, {code}). {_HINT}"
        ) from None
