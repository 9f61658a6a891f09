"""The lists of FLAF's steps and back ends. They name modules and import none, so any layer may
read them."""
