"""Archives of code and environment, named after their content, for jobs to run from."""
