import pytest

from FLAF.errors import ConfigError
from FLAF.status.checks import check
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.tuples import _recipe


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("luminosty", "luminosity"),
        ("Luminosity", "luminosity"),
        ("lumi_file", "lumiFile"),
        ("met_flags", "MET_flags"),
        ("catagories", "categories"),
        ("category", "categories"),
        ("category_definitions", "category_definition"),
        ("crossSectionFile", "crossSectionsFile"),
        ("fs_histTuples", "fs_HistTuple"),
        ("anaTuple_schedulling", "anaTuple_scheduling"),
        ("bundle", "bundles"),
    ],
)
def test_a_misspelt_framework_key_does_not_pass_as_the_analysts_own(load, key, meant):
    with pytest.raises(ConfigError, match=rf"config/E/global\.yaml: {key}: .*'{meant}'"):
        load({"E/global.yaml": f"{key}: 1"})
    assert load({"E/global.yaml": f"{key}: 1\nown_keys: {key}"}).own_keys == {key: 1}


def test_ordinary_own_keys_pass(load):
    keys = ["mask", "task", "luminosity_unc", "met_type", "regions", "variations", "btag_wp", "era"]
    assert list(load({"E/global.yaml": "".join(f"{key}: 1\n" for key in keys)}).own_keys) == keys


@pytest.mark.parametrize(
    ("line", "expected"),
    [("", (None, False)), ("lumiFile:", (None, False)), ("lumiFile: none", (None, True))],
)
def test_an_unset_golden_json_is_not_a_waived_one(load, line, expected):
    settings = load({"+global.yaml": line}).settings
    assert (settings.lumi_file, settings.lumi_file_waived) == expected


@pytest.mark.parametrize(
    "line",
    [
        "luminosity: -1",
        "luminosity: .inf",
        "luminosity: 59,830",
        "energy: 13600",
        "nEventsPerFile: {signal: 5}",
        "nEventsPerFile: 0",
        "max_dropped_fraction: 5",
        "overflow: keep",
        "signal_plot_scale: big",
        "fs_default: ''",
        "variables: [../m]",
        "phys_model: Bass",
    ],
)
def test_a_bad_value_names_its_file_and_key(load, line):
    with pytest.raises(ConfigError, match=rf"^config/E/global\.yaml: {line.split(':')[0]}"):
        load({"E/global.yaml": line})


@pytest.mark.parametrize("text", ["", "# all commented out\n"])
def test_an_empty_global_yaml_is_named_as_the_cause_of_a_missing_setting(load, tmp_path, text):
    def faults(files):
        load({"global.yaml": text} | files)
        return list(check(tmp_path, Request(("E",), "v1"), events=0, workers=1).faults)

    assert faults({})[0].startswith("config/global.yaml is empty, and no other file sets anaTuple")
    assert "is empty, and" not in str(faults({"E/global.yaml": "anaTupleDef: producer.py"}))
    with pytest.raises(ConfigError, match=r"global\.yaml is empty, and no other file sets phys_m"):
        faults({"+phys_models.yaml": "Other: {data: Data}"})


def test_a_run_names_an_empty_global_yaml_too(load, tmp_path):
    load({"global.yaml": ""})
    with pytest.raises(ConfigError, match=r"global\.yaml is empty"):
        plan = Plan(tmp_path, Request(("E",), "v1"), read_only=True)
        _recipe(plan, "E", plan.config("E").datasets["Mu"])
