"""The lowest layer: where things are kept, in which formats, and how they are written safely."""
