import shutil
import tarfile

import pytest
import yaml

from FLAF.engine.bundles.bundle_store import find
from FLAF.errors import ConfigError, UsageError
from FLAF.steps.planning import bundles
from FLAF.steps.planning.plan import Plan, Request

ERA = "Run3_2022"
SOFT = {"patterns": ["soft/flaf_env"]}
LISTS = "data/{version}/AnaTupleFileListTask/{era}"


@pytest.fixture
def plan_with(shared, tmp_path):
    def make(section):
        root = shutil.copytree(
            shared / "dimuon", tmp_path / "dimuon", copy_function=shutil.copyfile
        )
        for folder in (root, root / "config"):
            folder.chmod(0o755)
        (tmp_path / "nanoaod").symlink_to(shared / "nanoaod")
        (root / "config/user_custom.yaml").write_text(yaml.safe_dump({"bundles": section}))
        return Plan(root, Request((ERA,), "v1"))

    return make


def test_a_step_ships_and_awaits_only_what_is_made_upstream_of_it(plan_with):
    builder = {"module": "FLAF.AnaProd.tasks", "class": "AnaTupleFileListBuilderTask"}
    plan = plan_with(
        {
            "core": {"hashed": True, "patterns": ["FLAF", "config"]},
            "soft": SOFT,
            "lists": {"patterns": [LISTS], "task_requires": [builder]},
        }
    )
    assert list(bundles.shipped_flavours(plan, "AnaTupleFileTask", ERA)) == ["core", "soft"]
    assert bundles.awaited(plan, "AnaTupleFileTask", ERA) == []
    assert "lists" in bundles.shipped_flavours(plan, "HistTupleProducerTask", ERA)
    units = bundles.awaited(plan, "AnaTupleMergeTask", ERA)
    assert {u.id.step for u in units} == {"AnaTupleFileListBuilderTask", "AnaTupleFileListTask"}
    assert bundles.packed_units(plan, ERA, "lists") == units


def test_flavours_without_the_environment_are_refused(plan_with):
    plan = plan_with({"core": {"patterns": ["FLAF"]}, "late": {"patterns": ["soft", LISTS]}})
    with pytest.raises(ConfigError, match=r"AnaTupleFileTask: none .* \['core'\] packs flaf_env"):
        bundles.awaited(plan, "AnaTupleFileTask", ERA)


@pytest.mark.parametrize(
    ("section", "shipped"), [(None, ["core", "soft"]), ({"soft": SOFT}, ["soft", "framework"])]
)
def test_the_framework_always_ships(plan_with, section, shipped):
    assert list(bundles.shipped_flavours(plan_with(section), "AnaTupleFileTask", ERA)) == shipped


def test_the_flavour_that_is_added_for_the_framework_waits_for_nothing(plan_with):
    assert bundles.awaited(plan_with({"soft": SOFT}), "AnaTupleFileTask", ERA) == []


def test_a_misspelt_producer_is_refused_with_the_nearest_step(plan_with):
    plan = plan_with({"soft": SOFT | {"task_requires": {"class": "AnaTupleFileLstTask"}}})
    with pytest.raises(ConfigError, match="Did you mean 'AnaTupleFileListTask'"):
        bundles.awaited(plan, "AnaTupleFileTask", ERA)


def test_one_flavour_is_built_where_it_was_expected(plan_with):
    plan = plan_with({"core": {"patterns": ["AnaProd"]}, "other": {"patterns": ["config"]}})
    place = bundles.bundle_place(plan, ERA, "core")
    assert find(place) is None
    assert bundles.build(plan, ERA, "core") == find(place)
    assert find(bundles.bundle_place(plan, ERA, "other")) is None
    with tarfile.open(str(place)) as tar:
        assert "AnaProd/anaTupleDef.py" in tar.getnames()
    with pytest.raises(UsageError, match="Did you mean 'core'"):
        bundles.build(plan, ERA, "cor")
