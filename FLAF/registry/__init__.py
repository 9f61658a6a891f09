"""The lists of FLAF's steps, back ends and options. They import no module that they name."""
