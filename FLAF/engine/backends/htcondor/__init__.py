"""The HTCondor back end."""
