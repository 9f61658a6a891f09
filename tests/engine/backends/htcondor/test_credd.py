"""The real condor_submit looks for the credd of the schedd that the site settings name."""

import pytest

from FLAF.engine.backends.htcondor.backend import HTCondorBackend
from FLAF.engine.backends.htcondor.schedd import default_schedd
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.errors import FlafError


def test_a_ticket_goes_to_the_credd_of_the_chosen_schedd(production, work, monkeypatch):
    producer = work / "producer"
    producer.write_text(f"#!/bin/sh\ncondor_config_val CREDD_HOST > {work}/credd\necho ticket\n")
    producer.chmod(0o755)
    monkeypatch.setenv("_condor_SEC_CREDENTIAL_PRODUCER", str(producer))
    monkeypatch.setenv("_condor_CREDD_HOST", "127.0.0.1")
    schedd = default_schedd()
    backend = HTCondorBackend(production.workspace, CondorSite(schedd=schedd))
    with pytest.raises(FlafError, match=r"(?i)cred"):  # The test pool runs no credd.
        backend.submit([production.request()])
    assert (work / "credd").read_text() == "localhost\n" and schedd.endswith("localhost")
