import subprocess
import sys

import pytest

from FLAF.config.era import load_era
from FLAF.config.records import Directory, NormSystematic, ShapeSystematic, StitchingBin
from FLAF.errors import ConfigError, UsageError

EVERYTHING = {
    "../FLAF/config/global.yaml": """
        .flags: &flags [Flag_goodVertices]
        treeName: Evts
        crossSectionsFile: [config/xs.yaml, config/more_xs.yaml]
    """,
    "global.yaml": """
        phys_model: Full
        anaTupleDef: a.py
        histTupleDef: h.py
        nano_version: v12
        nanoAODVersions: {data: v15}
        nEventsPerFile: {data: 1e6, signals: "1000"}
        variables: [m, mu1_pt]
        wp: {medium: 0.3}
        tagger: pnet
        veto: n_e > 0 || n_tau > 0
        categories: [2b, all]
        category_definition:
          all: true
          base: "!{veto} and abs(eta) < 2.4"
          2b: base && {tagger}_score > {wp[medium]}
          unused: "((("
        custom_regions: Signs
        Signs: {OS: q < 0, SS: "!OS"}
        payload_producers: {}
        compute_unc_variations: false
        compute_unc_histograms: true
        remove_merged_inputs: yes
        signal_plot_scale: bkg
        bundles: {core: {patterns: config}}
        anaTuple_scheduling: {target_job_hours: 2}
        corrections: {pu: {}}
    """,
    "user_custom.yaml": """
        fs_default: [T2_CH_CERN:/store/user/me, /local]
        fs_nanoAOD: /skims
        fs_anaTuple: /tuples
        fs_anaCacheTuple: /cache
        fs_plots: /plots
        fs_histograms: /old
    """,
    "E/global.yaml": "luminosity: '7.5e3'\nlumiFile: golden.json\nMET_flags: *flags",
    "xs.yaml": """
        BR_W_lnu: {BR: 10e-02, reference: PDG, comments: rounded}
        BR_W_qq: {BR: 1 - (3 * BR_W_lnu)}
        WWto4Q-1Jets: {crossSec: 100 * BR_W_qq * BR_W_qq, unc: 5%}
        1pb: {crossSec: 1}
        unused: {crossSec: unused + nothing}
    """,
    "more_xs.yaml": "DY: {crossSec: 6000 * 1pb}\nWW: {crossSec: WWto4Q-1Jets/7}",
    "phys_models.yaml": """
        Full: {name: All of it, backgrounds: [EWK], signals: [Radion], data: Data}
        OnePoint: {signals: [X300]}
        Broken: {backgrounds: [Nothing]}
    """,
    "processes.yaml": r"""
        .blue: &blue {color: kAzure+7}
        Radion:
          is_meta_process: true
          color: kGray
          meta_setup:
            dataset_name_pattern: Radion_M(\d+)
            parameters: [MASS]
            process_name: X${MASS}
            name_pattern: ${MASS} GeV
            to_plot: [[600]]
            plot_color: [kRed]
    """,
    "E/processes.yaml": """
        EWK: {<<: *blue, name: Electroweak, sub_processes: [DY, WW], scale: 2}
        DY:
          datasets: [DY, DY_1J]
          processors: [{name: Stitcher, class: MCStitcher, config: config/stitch.yaml}]
        WW: {datasets: WW}
        Data: {datasets: [Mu], color: kBlack, color_mplhep: black}
        Unused: {datasets: [Nothing], colour: 1}
    """,
    "stitch.yaml": """
        totalCrossSection: DY
        bins:
          - {name: 0J, selection: LHE_NpNLO == 0, crossSection: 0.75 * DY}
          - {name: 1J, selection: LHE_NpNLO >= 1, crossSection: 1500}
    """,
    "datasets.yaml": """
        Radion_M300: &radion {crossSection: 1pb, mass: 300, generator: madgraph, dirName: r300}
    """,
    "E/datasets.yaml": """
        Radion_M600: {<<: *radion, mass: 600, dirName: r600, fs_nanoAOD: /own, fileNamePattern: n.*}
        DY: {crossSection: DY, nanoAOD: {v12: [/DY/a/NANO, /DY/a_ext1/NANO], v15: /DY/b/NANO}}
        DY_1J: {crossSection: DY, files: [[/a/x.root, /b/x.root], y*.root], dropFiles: y7.root}
        WW: {crossSection: WW, normalization: runs, files: ww.root, miniAOD: /WW/a/MINI}
        Mu: {eraLetter: C, eraVersion: v1, nanoAOD: {v12: /Mu/a/NANO, v15: /Mu/b/NANO}}
        Unused: {crosssection: 1, files: a, files: b}
    """,
    "E/weights.yaml": """
        norm:
          pu: {expression: "w_pu{scale} * weight", name: "CMS_pu{}"}
          ww: {expression: "w_{scale}", name: "ww_{}", processes: [WW, Radion]}
          top: {expression: "top{scale}", processes: [TT]}
        shape:
          JER: {name: "CMS_res_j{}"}
    """,
    "plot/histograms.yaml": r"""
        m: {x_bins: 4|0:200, x_rebin: {OS: [0, 100, 200]}, blind_region: {OS: [100, 150]}}
        mu\d_pt:
          x_bins: [20, '50', 1e2]
          x_title: '#mu $p_T$'
          y_title: Muons
          use_log_x: true
          use_log_y: true
          max_y_sf: 1.5
          divide_by_bin_width: true
        unused: {x_bins: [2, 1]}
    """,
}


@pytest.fixture
def everything(load):
    config = load(EVERYTHING)
    config.check()
    return config


def test_every_global_setting_is_read(everything):
    s = everything.settings
    assert (s.luminosity, s.lumi_file, s.met_flags) == (7500, "golden.json", ("Flag_goodVertices",))
    assert (s.tree_name, s.ana_tuple_def, s.hist_tuple_def) == ("Evts", "a.py", "h.py")
    assert s.events_per_file == {"data": 10**6, "signal": 1000}
    assert (s.remove_merged_inputs, s.signal_plot_scale) == (True, "bkg")
    assert s.fs_hist_tuple == ("T2_CH_CERN:/store/user/me", "/local")
    assert s.fs_ana_tuple + s.fs_ana_cache_tuple + s.fs_plots == ("/tuples", "/cache", "/plots")


def test_sub_processes_are_flattened_and_meta_processes_expanded(everything, load):
    assert [
        (p.name, p.label, p.color, p.kind, p.to_plot, p.datasets)
        for p in everything.processes.values()
    ] == [
        ("EWK", "Electroweak", "kAzure+7", "background", True, ("DY", "DY_1J", "WW")),
        ("X300", "300 GeV", "kGray", "signal", False, ("Radion_M300",)),
        ("X600", "600 GeV", "kRed", "signal", True, ("Radion_M600",)),
        ("Data", "Data", "black", "data", True, ("Mu",)),
    ]
    assert everything.processes["X600"].parameters == {"MASS": "600"}
    assert list(load(EVERYTHING, model="OnePoint").datasets) == ["Radion_M300"]


def test_each_dataset_says_where_its_files_are(everything):
    datasets = everything.datasets
    assert datasets["DY"].das_names == ("/DY/a/NANO", "/DY/a_ext1/NANO")
    assert datasets["Mu"].das_names == ("/Mu/b/NANO",)
    assert datasets["DY_1J"].files == (("/a/x.root", "/b/x.root"), ("y*.root",))
    assert datasets["DY_1J"].drop_files == ("y7.root",)
    assert datasets["Radion_M300"].directories == (Directory(("/skims",), "r300", r".*\.root$"),)
    assert datasets["Radion_M600"].directories == (Directory(("/own",), "r600", "n.*"),)
    assert datasets["Radion_M600"].metadata == {"mass": 600, "generator": "madgraph"}


def test_cross_sections_are_arithmetic_and_stitching_covers_only_its_sub_process(everything):
    assert everything.cross_section("WW") == pytest.approx(7)
    assert everything.stitching("WW") is None
    stitching = everything.stitching("DY_1J")
    assert stitching.datasets == ("DY", "DY_1J")
    assert stitching.bins[1] == StitchingBin("1J", "LHE_NpNLO >= 1")
    assert everything.bin_cross_sections(stitching) == {"0J": 4500, "1J": 1500}


def test_stitching_bins_must_add_up_to_the_total(load):
    config = load(EVERYTHING | {"stitch.yaml": EVERYTHING["stitch.yaml"].replace("1500", "1400")})
    with pytest.raises(ConfigError, match=r"stitch\.yaml: totalCrossSection: .*6000.*5900"):
        config.check()


def test_categories_stand_alone_and_are_crossed_with_regions(everything):
    tagged = "(!((n_e > 0) || (n_tau > 0))) && (abs(eta) < 2.4) && (pnet_score > 0.3)"
    assert everything.categories == {
        "OS_2b": f"(q < 0) && {tagged}",
        "OS_all": "(q < 0) && true",
        "SS_2b": f"(!(q < 0)) && {tagged}",
        "SS_all": "(!(q < 0)) && true",
    }


def test_variables_are_found_by_name_or_pattern(everything):
    m, pt = everything.variable("m", "OS_2b"), everything.variable("mu1_pt", "SS_all")
    assert (m.rebin_edges, m.blind) == ((0, 100, 200), ((100, 150),))
    assert (pt.edges, pt.x_title, pt.y_title) == ((20, 50, 100), "#mu $p_T$", "Muons")
    assert (pt.log_x, pt.log_y, pt.max_y_sf, pt.divide_by_bin_width) == (True, True, 1.5, True)


def test_systematics_vary_the_datasets_that_they_name(everything):
    pu, ww, top = everything.systematics.norm
    assert (pu.name, pu.up, pu.processes) == ("CMS_pu", "w_puUp * weight", ("EWK", "X300", "X600"))
    datasets = frozenset({"WW", "Radion_M300", "Radion_M600"})
    assert ww == NormSystematic("ww", "ww_", "w_Up", "w_Down", "w_Central", pu.processes, datasets)
    assert not top.datasets
    assert everything.systematics.shape == (ShapeSystematic("JER", "CMS_res_j"),)


def test_exactly_what_has_no_effect_is_reported(everything):
    assert {
        note.text.split(": ")[1]: note.important
        for note in everything.notes()
        if ", line" not in note.text
    } == {
        "corrections": True,
        "fs_histograms": True,
        "compute_unc_histograms": True,
        "EWK.scale": True,
        "DY.processors": False,
        "DY": False,
        "Full.name": False,
        "WW.miniAOD": False,
        "WWto4Q-1Jets": False,
        "norm.top.processes": False,
    }
    assert sum("the key 'files' is also" in note.text for note in everything.notes()) == 1


def definitions(text):
    return {"+global.yaml": f"category_definition: {text}"}


def cross_sections(text):
    return {"xs.yaml": text}


DOUBLING = ", ".join(f"c{i + 1}: c{i} + c{i}" for i in range(40))
PLACEHOLDERS = "".join(f"p{i}: '{{p{i + 1}}}+{{p{i + 1}}}'\n" for i in range(19)) + "p19: x\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (definitions("{a: b, b: c && x, c: a}"), "category_definition.a: .*a -> b -> c -> a"),
        (definitions("{on_z: x}\ncategories: onz"), "categories: .*'on_z'"),
        (definitions("{a: 'x > {min_pt}'}\nmin_pT: 1"), "category_definition.a: .*'min_pT'"),
        (definitions("{a: 'x >'}"), "category_definition.a: Cannot read"),
        (definitions("{a/b: x}"), "not a valid category name"),
        (definitions(f"{{c0: x, {DOUBLING}}}"), "terms"),
        (definitions("{a: '{p0}'}\n" + PLACEHOLDERS), "placeholders"),
        (definitions("{a: x}\ncustom_regions: Region\nRegions: {}"), "'Regions'"),
        (definitions("{b_c: x, c: x}\ncustom_regions: {a: y, a_b: y}"), "named 'a_b_c'"),
        (cross_sections("TT: {crossSec: 2 * A}\nA: {BR: TT}"), "TT -> A -> TT"),
        (cross_sections("TTT: {crossSec: 1}"), "TT.crossSection: .*'TTT'"),
        (cross_sections("TT: {crosSec: 1}"), "TT.crosSec: .*'crossSec'"),
        (cross_sections("TT: {crossSec: '923,6'}"), "TT.crossSec: Cannot read"),
        (cross_sections("TT: {crossSec: 2 - 2}"), "cannot be zero"),
        (cross_sections("TT: {crossSec: 1}\nTT: {crossSec: 2}"), "also on line 1"),
        ({"global.yaml": "crossSectionsFile: config/xs.yaml"}, "luminosity is not set"),
        ({"weights.yaml": "norms: {}"}, "'norm'"),
        ({"weights.yaml": "norm: {a: {expression: w}}"}, "norm.a.expression: it has no .scale."),
        ({"weights.yaml": "shape: {a: {name: 'x{}'}, x: }"}, "also that of"),
    ],
)
def test_a_fault_that_tuples_do_not_need_waits_until_it_is_asked_for(load, files, message):
    config = load(files)
    config.notes()
    with pytest.raises(ConfigError, match=rf"^config/.*{message}"):
        config.check()


def test_a_misspelt_era_gets_the_nearest(load):
    with pytest.raises(UsageError, match="Did you mean 'Run3_2022'"):
        load({"Run3_2022/global.yaml": ""}, era="Run3_22")


def test_a_users_analysis_loads_without_notes(shared):
    config = load_era(shared / "dimuon", "Run2_2018")
    config.check()
    assert config.cross_section("DYto2L") == pytest.approx(6058.44)
    assert (config.own_keys, config.notes()) == ({"muon_min_pt": 20}, ())


def test_loading_imports_no_heavy_library(load, tmp_path):
    load()
    code = (
        "import sys, pathlib; from FLAF.config.era import load_era;"
        "load_era(pathlib.Path(sys.argv[1]), 'E').check();"
        "print({'numpy', 'awkward', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
