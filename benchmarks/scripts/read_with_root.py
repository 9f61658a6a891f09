"""Fails unless ROOT finds the expected TH1D in a merged file, and nothing else but data.

read_with_root MERGED EXPECTED
"""

import sys

import numpy as np
import ROOT

file, stored = ROOT.TFile.Open(sys.argv[1]), np.load(sys.argv[2])
expected, edges = dict(zip(stored["names"], stored["cells"], strict=True)), stored["edges"]
count = len(expected)
for folder in file.GetListOfKeys():
    for key in folder.ReadObj().GetListOfKeys():
        name, histogram = f"{folder.GetName()}/{key.GetName()}", key.ReadObj()
        histogram.SetDirectory(ROOT.nullptr)
        ROOT.SetOwnership(histogram, True)
        if key.GetName() == "Data":
            continue
        arrays = histogram.GetArray(), histogram.GetSumw2().GetArray()
        cells = [np.frombuffer(array, count=histogram.GetNcells()) for array in arrays]
        own_edges = np.frombuffer(histogram.GetXaxis().GetXbins().GetArray(), count=len(edges))
        wanted = expected.pop(name)
        if not (
            histogram.ClassName() == "TH1D"
            and histogram.GetName() == key.GetName()
            and np.array_equal(own_edges, edges)
            and np.allclose(cells, wanted, rtol=1e-5, atol=0)
            and np.isclose(histogram.Integral(), wanted[0, 1:-1].sum(), rtol=1e-5)
        ):
            sys.exit(f"{name} is not as expected.")
if expected:
    sys.exit(f"{len(expected)} histograms are missing, such as {min(expected)}.")
print(f"  ROOT {ROOT.__version__} reads {count:,} TH1D, which all agree with numpy")
