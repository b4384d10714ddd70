"""Whether this machine has a Java that Spark can use."""

import os
import re
import shutil
import subprocess
from typing import Final

from batonmq.model.errors import BatonError

OLDEST_JAVA: Final = 17
_GET_JAVA: Final = (
    f"install a JDK of version {OLDEST_JAVA} or later (on Debian, default-jdk-headless), "
    "or point JAVA_HOME at one"
)


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise BatonError(f"Spark needs Java, and there is none {where}; {_GET_JAVA}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?([0-9]+)', said)
    if version is None or int(version[1]) < OLDEST_JAVA:
        found = f"is version {version[1]}" if version else "does not run"
        raise BatonError(f"Spark needs Java {OLDEST_JAVA}, and {java} {found}; {_GET_JAVA}")
