import htcondor2
import pytest

from FLAF.config.validation import ConfigPlace, validate
from FLAF.engine.backends.htcondor.description import SubmitExtras, describe
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.errors import ConfigError
from tests.engine.backends.batch.production import Production


def site(**values):
    return validate(values, CondorSite, ConfigPlace("global.yaml", ("htcondor",)))


def test_site_settings_and_credentials_reach_the_submit_file(tmp_path):
    production = Production(tmp_path / "analysis")
    settings = site(
        requirements='OpSysAndVer ==\n"AlmaLinux9"',
        container_image="/cvmfs/images/el9",
        classads={"+AccountingGroup": "group_u_CMS.u_zh"},
        submit={"Request_Disk": "20 GB", "+Rank2": "Memory * 2"},
    )
    extras = SubmitExtras(tmp_path / "proxy", token=True, send_credential=True, disk_bytes=1)
    staged = production.workspace.data / "staged"
    text = describe([production.request(n_cpus=4)], production.workspace, staged, settings, extras)
    commands = htcondor2.Submit(text)
    assert commands["requirements"] == 'OpSysAndVer == "AlmaLinux9"'
    assert commands["container_image"] == "/cvmfs/images/el9"
    assert commands["MY.AccountingGroup"] == '"group_u_CMS.u_zh"'
    assert (commands["MY.Rank2"], commands["request_disk"]) == ("Memory * 2", "20 GB")
    assert (commands["MY.SendCredential"], commands["request_cpus"]) == ("true", "4")
    assert commands["x509userproxy"] == str(tmp_path / "proxy")
    assert commands["transfer_input_files"].endswith(", bearer_token")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"submit": {"Executable": "x"}}, "relies on 'Executable'"),
        ({"classads": {"FlafToken": "x"}}, "FLAF's own"),
        ({"classads": {"Note": "a\nqueue"}}, "one line"),
        ({"environment": {"A B": "x"}}, "not a usable name"),
        ({"requirement": "x"}, "Did you mean 'requirements'"),
    ],
)
def test_a_setting_that_would_break_the_bookkeeping_is_refused(values, message):
    with pytest.raises(ConfigError, match=f"global.yaml: htcondor.*{message}"):
        site(**values)


@pytest.mark.parametrize(
    ("given", "megabytes"), [(3000, 3000), ("4 GB", 4096), ("2.5g", 2560), ("2 * Other", 0)]
)
def test_retries_know_the_memory_that_the_site_section_asks_for(given, megabytes):
    assert CondorSite(submit={"Request_Memory": given}).memory_mb == megabytes
