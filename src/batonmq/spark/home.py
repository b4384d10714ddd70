"""A SPARK_HOME whose workers import PySpark as this process does.

Spark would give them pyspark.zip, which has no bytecode, and so costs each a second to start.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import pyspark

_PACKAGE: Final = Path(pyspark.__file__).parent
SPARK_IS_BUNDLED: Final = (_PACKAGE / "jars").is_dir()  # As it is when pip installed PySpark.


@contextmanager
def home_without_zips() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="spark-home-", ignore_cleanup_errors=True) as home:
        for part in ("bin", "conf", "jars"):
            Path(home, part).symlink_to(_PACKAGE / part)
        Path(home, "RELEASE").touch()  # Or Spark takes it for a source tree.
        yield home
