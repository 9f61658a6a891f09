"""Jobs on the CMS grid, through the `crab` command."""
