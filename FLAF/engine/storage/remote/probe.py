"""Run as a module with a URL, this tells by its exit code whether a server accepts the user."""

import sys

from FLAF.engine.storage.credentials import DENIED
from FLAF.engine.storage.remote.server import AccessDenied
from FLAF.engine.storage.remote.storage import RemoteStorage

if __name__ == "__main__":
    try:
        RemoteStorage(sys.argv[1]).size("")
    except AccessDenied as error:
        print(error)
        sys.exit(DENIED)
