"""Reads NanoAOD, and hands it out as lazy awkward arrays with four-vector behaviour.

Inside, an array is in *flat form*: the values of all events end to end in a numpy array, with the
length of each event's list. `Numbers` is the flat form of numbers, and `FlatRecords` that of
objects. A *slot* is a position in that numpy array, so the Muon collection has a slot per muon.
"""
