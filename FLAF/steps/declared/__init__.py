"""Steps declared in config/steps.yaml by their command, inputs and outputs."""
