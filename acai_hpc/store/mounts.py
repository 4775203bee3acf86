"""A bind mount, as Apptainer's --mount takes it."""

import re

from msgspec import Struct


class Mount(Struct, frozen=True):
    source: str
    target: str
    read_only: bool = False

    def __str__(self) -> str:
        """One CSV record. Unlike --bind, this takes a path with a comma or a colon."""
        fields = ["type=bind", f"src={self.source}", f"dst={self.target}"]
        return ",".join(
            '"' + field.replace('"', '""') + '"' if re.search(r'[",\r\n]', field) else field
            for field in fields + ["ro"] * self.read_only
        )
