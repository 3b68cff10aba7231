"""Starts tests/fixtures/java on one of several JVMs."""

from pathlib import Path

import pytest
from harness import download, fixture, tool

CONDA = [pytest.mark.conda, pytest.mark.host_only]

# Debian's 17 has USDT probes, and conda-forge's builds have none.
JDKS = [
    "debian",
    pytest.param("21", marks=CONDA),
    pytest.param("11", marks=CONDA),
    pytest.param("25", marks=[*CONDA, pytest.mark.long]),
]
# Java 8 has no -Xlog, which most tests of gc compare with.
JAVA_8 = pytest.param("8", marks=[*CONDA, pytest.mark.long])
each_jdk_from_8 = pytest.mark.parametrize("jdk", [*JDKS, JAVA_8])
each_jdk = pytest.mark.parametrize("jdk", JDKS)


def debian_home():
    return Path(tool("java")).resolve().parents[1]


def command(*flags, jdk="debian", heap="-Xmx64m"):
    java = tool("java") if jdk == "debian" else download(f"jdk-{jdk}/bin/java")
    return [java, *filter(None, [heap]), *flags, "-cp", fixture("java"), "fixture.Workload"]


def start(lab, *flags, **options):
    return lab.start(*command(*flags, **options))
