"""Compiles the redirect library. Without a C compiler the package is built without it."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "acai_hpc/agent/redirect.c"
LIBRARY = "acai_hpc/agent/lent/redirect.so"
# Linked against no libc, so that it needs no versioned symbol and loads into any image.
# libdl is where glibc kept dlsym before 2.34.
FLAGS = (
    "-O2 -Wall -shared -fPIC -nostdlib -fno-stack-protector -U_FORTIFY_SOURCE "
    "-fno-delete-null-pointer-checks -Wl,--no-as-needed -l:libdl.so.2"
)


class CompileRedirect(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        Path(self.root, LIBRARY).unlink(missing_ok=True)
        compiler = shlex.split(os.environ.get("CC", "cc"))
        try:
            command = [*compiler, SOURCE, "-o", LIBRARY, *FLAGS.split()]
            subprocess.run(command, cwd=self.root, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"`acai sbatch` will track jobs but not freeze them: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["artifacts"].append(f"/{LIBRARY}")
