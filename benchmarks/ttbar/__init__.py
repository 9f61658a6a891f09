"""The benchmark of real size: semileptonic top quark pairs, from NanoAOD to datacards."""
