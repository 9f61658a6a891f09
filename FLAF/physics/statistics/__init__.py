"""From merged histograms to datacards, and from any datacard to limits and fits."""
