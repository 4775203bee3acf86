"""The `acai` command: a thin face over the other packages."""
