"""The back ends that run jobs, all with one interface."""
