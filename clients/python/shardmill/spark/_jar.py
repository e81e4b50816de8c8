"""Builds the JVM part against the Spark that will run it, so that installing the package needs no Java."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from .. import _binary
from .._errors import Error

SOURCES = sorted((Path(__file__).parent / "java").glob("*.java"))
REGISTRY = "META-INF/services/org.apache.spark.sql.sources.DataSourceRegister"


def jar() -> str:
    """The path to put in `spark.jars`. The first call compiles it, which takes a JDK and a few seconds."""
    libraries, program = _spark_jars(), _binary.path()
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in SOURCES))
    digest.update(
        repr(
            (sorted(os.listdir(libraries)), program.stat().st_size, program.stat().st_mtime_ns)
        ).encode()
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardmill"
    path = cache / f"shardmill-{digest.hexdigest()[:16]}.jar"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            # Another process may be doing the same, and must not see half a jar.
            _build(libraries, program, Path(folder)).replace(path)
    return str(path)


def _spark_jars() -> Path:
    if home := os.environ.get("SPARK_HOME"):
        return Path(home) / "jars"
    package = importlib.util.find_spec("pyspark")
    if package is None or package.origin is None:
        raise Error("PySpark is not installed; run: pip install 'shardmill[spark]'")
    return Path(package.origin).parent / "jars"


def _build(libraries: Path, program: Path, folder: Path) -> Path:
    java_home = os.environ.get("JAVA_HOME")
    javac = shutil.which("javac", path=java_home and os.path.join(java_home, "bin"))
    if javac is None:
        raise Error(
            "javac was not found; install a JDK, version 17 or later, or point JAVA_HOME at one"
        )
    command = [
        javac,
        "--release",
        "17",
        "-proc:none",
        "-cp",
        f"{libraries}/*",
        "-d",
        str(folder),
        *map(str, SOURCES),
    ]
    compiled = subprocess.run(command, capture_output=True, text=True, check=False)
    if compiled.returncode != 0:
        raise Error(
            f"the data source needs Spark 4 and a JDK 17 or later, and did not compile:\n{compiled.stderr}"
        )
    with zipfile.ZipFile(folder / "built.jar", "w", strict_timestamps=False) as archive:
        for file in folder.rglob("*.class"):
            archive.write(file, file.relative_to(folder))
        archive.write(program, "shardmill/spark/shardmill")
        archive.writestr(REGISTRY, "shardmill.spark.Source\n")
    return folder / "built.jar"
