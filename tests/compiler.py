"""Whether an install on this machine must build the C extensions."""

import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

_COMPILER = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "none").split()[0]

CAN_BUILD_EXTENSIONS = (
    (sys.platform, platform.machine()) == ("linux", "x86_64")
    and Path(_COMPILER).name.endswith("cc")
    and shutil.which(_COMPILER) is not None
    and Path(sysconfig.get_path("include"), "Python.h").exists()
)
