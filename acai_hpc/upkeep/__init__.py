"""Work that spans the whole store: checking it and collecting its garbage."""
