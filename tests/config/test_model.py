import pytest

from FLAF.errors import ConfigError


def with_second(name, entry, first="{crossSection: TT, files: [tt.root]}"):
    return {
        "E/datasets.yaml": f"TT: {first}\n{name}: {entry}\nMu: {{files: mu.root}}",
        "E/processes.yaml": f"TT: {{datasets: [{name}, TT]}}\nData: {{datasets: Mu}}",
    }


def total(config):
    return sum(config.cross_section(name) for name in config.processes["TT"].datasets)


@pytest.mark.parametrize(
    ("name", "more"), [("TT_ext1", ""), ("TT-ext", ""), ("More", "extends: TT")]
)
@pytest.mark.parametrize("first", ["", "extends: none"])
def test_an_extension_adds_files_and_not_cross_section(load, name, more, first):
    config = load(
        with_second(
            name,
            f"{{crossSection: TT, files: [x.root], {more}}}",
            f"{{crossSection: TT, files: [tt.root], {first}}}",
        )
    )
    assert total(config) == 900
    assert config.datasets["TT"].files == (("tt.root",), ("x.root",))


@pytest.mark.parametrize(("primary", "expected"), [("TT", 900), ("TbarW", 1800)])
def test_das_names_tell_an_extension_from_another_sample(load, primary, expected):
    entry = "{{crossSection: TT, nanoAOD: {{v12: /{}/NANOAODSIM}}}}".format
    assert total(load(with_second("Other", entry(f"{primary}/b"), entry("TT/a")))) == expected


def test_a_shared_cross_section_is_refused_until_the_analyst_says_what_it_means(load):
    config = load(with_second("TT_extra", "{crossSection: TT, files: [x.root]}"))
    for ask in (config.check, lambda: config.cross_section("TT")):
        with pytest.raises(ConfigError, match=r"count twice.*extends: none"):
            ask()
    said = with_second("TT_extra", "{crossSection: TT, files: [x.root], extends: none}")
    assert total(load(said)) == 1800


def processes(text):
    return {"E/processes.yaml": "Data: {datasets: Mu}\n" + text}


def dataset(entry):
    return {"E/datasets.yaml": f"Mu: {{files: mu.root}}\nTT: {entry}"}


TWO = {"phys_models.yaml": "Base: {backgrounds: [TT, B]}"}
META = "TT: {{is_meta_process: true, meta_setup: {{parameters: M, {}}}}}".format


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (TWO | processes("TT: {datasets: TT}\nB: {datasets: TT}"), "in both TT and B"),
        (
            TWO
            | processes("TT: {datasets: TT}\nB: {datasets: TT_ext1}")
            | {"+E/datasets.yaml": "TT_ext1: {crossSection: TT, files: x}"},
            "same sample as TT",
        ),
        (with_second("TT_ext1", "{crossSection: DY, files: x}"), "it is DY, but TT for TT"),
        (with_second("More", "{files: x, extends: TTT}"), "More.extends: .*'TT'"),
        ({"phys_models.yaml": "Base: {backgrounds: TT, signals: TT}"}, "in the model twice"),
        ({"phys_models.yaml": "Base: {background: TT}"}, "Base.background: .*'backgrounds'"),
        ({"phys_models.yaml": "Base: {backgrounds: TTT}"}, "no process 'TTT'.*'TT'"),
        (processes("TT: {datasets: TTT}"), "TT.datasets: there is no dataset 'TTT'.*'TT'"),
        (processes("TT: {dataset: TT}"), "TT.dataset: .*'datasets'"),
        (processes("TT: {name: top}"), "expected datasets, sub_processes or from_data"),
        (processes("TT: {sub_processes: A}\nA: {sub_processes: TT}"), "TT -> A -> TT"),
        (processes("TT: {datasets: TT, processors: [{name: X, class: X}]}"), "cannot run"),
        (processes("TT: {datasets: TT, processors: [{config: no.yaml}]}"), "no stitching file"),
        (processes(META("dataset_name_pattern: 'X(.)', process_name: X")), "matches no dataset"),
        (processes(META("dataset_name_pattern: 'T(.)', process_name: 'X${m}'")), "'M'"),
        (dataset("{crosssection: TT, files: x}"), "TT.crosssection: .*'crossSection'"),
        (dataset("{files: x, normalisation: runs}"), "'normalization'"),
        (dataset("{files: x, files: y}"), "line 2: the key 'files'"),
        (dataset("{crossSection: TT}"), "where are its files"),
        (dataset("{nanoAOD: {v12: /a/b/C, v15: /a/c/C}}"), "set nano_version"),
        (dataset("{nanoAOD: {v12: /a/b/C}}") | {"+global.yaml": "nano_version: v15"}, "'v15'"),
        (dataset("{fs_nanoAOD: /x, fileNamePattern: '*.root'}"), "not a regular expression"),
        (with_second("../up", "{files: x}"), "not a valid dataset name"),
        ({"E/datasets.yaml": "TT: {files: x}\nMu: {files: y, dropFiles: y}"}, "cannot be dropped"),
        ({"+global.yaml": "reuse_mc_from_era: E"}, "not another era"),
    ],
)
def test_a_fault_in_what_the_model_uses_is_refused_on_loading(load, files, message):
    with pytest.raises(ConfigError, match=rf"^config/.*{message}"):
        load(files)


def test_a_dataset_reached_twice_within_a_process_counts_once(load):
    config = load(
        processes("TT: {sub_processes: [A, B]}\nA: {datasets: [TT, TT]}\nB: {datasets: TT}")
    )
    assert total(config) == 900


def test_reuse_reads_a_dataset_of_the_common_file_from_the_other_eras_folder(load):
    files = {
        "datasets.yaml": "TT: {crossSection: TT}",
        "E/datasets.yaml": "",
        "E/global.yaml": "fs_nanoAOD: theirs",
        "2018/global.yaml": "reuse_mc_from_era: E\nfs_nanoAOD: own",
        "2018/processes.yaml": "Data: {datasets: []}",
    }
    (folder,) = load(files, era="2018").datasets["TT"].directories
    assert (folder.mirrors, folder.name) == (("theirs",), "TT")
    typed = "fs_nanoAOD=copy,reuse_mc_from_era=E"
    (folder,) = load(files, era="2018", customisations=typed).datasets["TT"].directories
    assert folder.mirrors == ("copy",)


def test_reuse_takes_simulation_from_the_other_era_and_never_its_data(load):
    files = {
        "E/global.yaml": "nano_version: v12",
        "E/datasets.yaml": "TT: {crossSection: TT, nanoAOD: {v12: /t/a/N}}\nMu: {files: old.root}",
        "2018/global.yaml": "reuse_mc_from_era: E\nluminosity: 7\nnano_version: v15",
        "2018/processes.yaml": "Data: {datasets: Mu}",
        "2018/datasets.yaml": "Mu: {files: new.root}",
    }
    config = load(files, era="2018")
    assert (config.datasets["TT"].das_names, config.datasets["TT"].reused_from) == (
        ("/t/a/N",),
        "E",
    )
    assert (config.datasets["Mu"].files, config.luminosity) == ((("new.root",),), 7)
    with pytest.raises(ConfigError, match="no dataset 'Mu'"):
        load(files | {"2018/datasets.yaml": ""}, era="2018")


@pytest.mark.parametrize("side", ["''", "false"])
def test_a_meta_process_with_a_blank_alternative_sample_names_the_systematic(load, side):
    setup = "{parameters: M, dataset_name_pattern: 'T(.)', process_name: 'X${M}'}"
    entry = f"{{is_meta_process: true, meta_setup: {setup}, systematics: {{tune: {{up: {side}}}}}}}"
    with pytest.raises(ConfigError, match=r"TT\.systematics\.tune: expected up, down or both"):
        load(processes(f"TT: {entry}"))


def with_alternative(up):
    files = with_second("Tuned", "{crossSection: TT, files: tuned.root}")
    return files | processes(f"TT: {{datasets: TT, systematics: {{tune: {{{up}down: Tuned}}}}}}")


@pytest.mark.parametrize("up", ["", "up: , ", "up: '', ", "up: [], ", "up: no, "])
def test_a_blank_side_of_an_alternative_sample_is_the_mirror_of_the_other(load, up):
    (alternative,) = load(with_alternative(up)).processes["TT"].alternatives
    assert (alternative.up, alternative.symmetry) == ((), "down")


def test_a_side_that_is_a_number_does_not_become_the_nominal(load):
    with pytest.raises(ConfigError, match=r"tune|dataset '0'"):
        load(with_alternative("up: 0, "))
