"""Flat numpy kernels for what every analysis repeats: lists, kinematics and random numbers."""
