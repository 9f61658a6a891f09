"""rucio_server.py FOLDER FD: a real Rucio server on SQLite, with CMS's names, for tests.

Run it with a Python that has the package `rucio`, which cannot share an environment with
`rucio-clients`. It serves the listening socket FD, so it can run in a network namespace of its
own. Each line of standard input is a change as JSON, `[method of Catalogue, arguments]`, and is
answered with "done". The server ends when standard input closes.
"""

import json
import os
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

CONFIG = """
[bootstrap]
userpass_identity = tester
userpass_pwd = test-only
[database]
default = sqlite:///{folder}/rucio.db
[cache]
url = {folder}/no-memcached
[api]
endpoints = auth, ping, accounts, dids, replicas, rses
[policy]
package = cmslike
"""
# CMS keeps a file at the site's prefix plus its name, where stock Rucio adds scope and hash.
POLICY = """
SUPPORTED_VERSION = ">=37"
def get_algorithms():
    return {"lfn2pfn": {"cmslike": lambda scope, name, *_, **__: name.lstrip("/")}}
"""
# Stock Rucio refuses the # of a CMS block and the lower case of a CMS site.
SCHEMA = """
NAME = {"type": "string", "maxLength": 500, "pattern": "^/[A-Za-z0-9_./#-]+$"}
RSE = {"type": "string", "pattern": "^T[0-3]_[A-Za-z0-9_]+$"}
"""

folder = Path(sys.argv[1])
(folder / "cmslike").mkdir()
(folder / "cmslike/__init__.py").write_text(POLICY)
(folder / "cmslike/schema.py").write_text(SCHEMA)
(folder / "server.cfg").write_text(CONFIG.format(folder=folder))
os.environ["RUCIO_CONFIG"] = str(folder / "server.cfg")
sys.path.insert(0, str(folder))

# Rucio reads its configuration while it is imported.
# ruff: noqa: E402
from rucio.common.types import InternalAccount, InternalScope
from rucio.core import did, replica, rse, scope
from rucio.db.sqla import models, session, util
from rucio.db.sqla.constants import DatabaseOperationType, DIDType, RSEType
from rucio.web.rest.flaskapi.v1.main import application
from werkzeug.serving import make_server

ROOT, CMS = InternalAccount("root"), InternalScope("cms")


class Catalogue:
    def __init__(self):
        models.register_models(session.get_engine())
        util.create_base_vo()
        util.create_root_account()
        with session.db_session(DatabaseOperationType.WRITE) as database:
            scope.add_scope(CMS, ROOT, session=database)
        self.sites, self.datasets = {}, set()

    def add_site(self, site, urls, tape):
        self.sites[site] = rse.add_rse(site, rse_type=RSEType.TAPE if tape else RSEType.DISK)
        rse.add_rse_attribute(self.sites[site], "lfn2pfn_algorithm", "cmslike")
        for rank, url in enumerate(map(urlsplit, urls), 1):
            uses = dict.fromkeys(("read", "write", "delete"), rank)
            address = {"scheme": url.scheme, "hostname": url.hostname, "port": url.port}
            kind = {"prefix": url.path, "impl": "rucio.rse.protocols.mock.Default"}
            rse.add_protocol(self.sites[site], {**address, **kind, "domains": {"wan": uses}})

    def add_replica(self, site, file):
        replica.add_replicas(self.sites[site], [{"scope": CMS, **file}], ROOT)

    def attach(self, dataset, file):
        block = f"{dataset}#1"
        if dataset not in self.datasets:
            self.datasets.add(dataset)
            did.add_did(CMS, dataset, DIDType.CONTAINER, ROOT)
            did.add_did(CMS, block, DIDType.DATASET, ROOT)
            did.attach_dids(CMS, dataset, [{"scope": CMS, "name": block}], ROOT)
        did.attach_dids(CMS, block, [{"scope": CMS, **file}], ROOT)


catalogue = Catalogue()
server = make_server("127.0.0.1", 0, application, threaded=True, fd=int(sys.argv[2]))
threading.Thread(target=server.serve_forever, daemon=True).start()
for line in sys.stdin:
    method, arguments = json.loads(line)
    getattr(catalogue, method)(*arguments)
    print("done", flush=True)
