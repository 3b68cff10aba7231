"""The releases of each scripting language that the tests run, and how to start them."""

import pytest

from harness import IN_GUEST, PYTHON, download, fixture, tool

# tests/fixtures/script/fixtures.mk downloads the same releases. The last of each is the newest.
CONDA = {
    "python": "3.8 3.9 3.10 3.11 3.12 3.13 3.14".split(),
    "ruby": "2.7 3.1 3.2 3.3 3.4 4.0".split(),
    "php": "7.4 8.0 8.1 8.5".split(),
    "node": "18 20 22 24 25 26".split(),
}
OPTIONS = {"python": ["-S", "-B"], "ruby": ["--disable-gems"], "php": ["-n"], "node": []}
PHP_JIT = ["-dzend_extension=opcache", "-dopcache.enable_cli=1", "-dopcache.jit_buffer_size=8M"]
ENDINGS = {"python": "py", "ruby": "rb", "php": "php", "node": "js"}


def language_of(release):
    return release.partition("-")[0]


def version_of(release):
    debian = {"python": "3.11", "ruby": "3.1", "php": "8.2", "node": "18"}
    return tuple(map(int, (release.partition("-")[2] or debian[release]).split(".")))


def conda(release, short=False):
    """A guest has conda-forge's releases only in the long suite."""
    marks = [pytest.mark.conda] + ([] if short and not IN_GUEST else [pytest.mark.long])
    return pytest.param(release, marks=marks)


# These have V8's middle compiler on. The first two record no source positions for its code.
MAGLEV = [conda("node-22.8"), conda("node-24", True), conda("node-25"), conda("node-26", True)]


def releases(*languages, since=(0,)):
    """Debian's release of each, which has no number in its name, and then conda-forge's."""
    found = [name for name in languages if version_of(name) >= since]
    for name in languages:
        for number in CONDA[name]:
            if version_of(f"{name}-{number}") >= since:
                found.append(conda(f"{name}-{number}", short=number == CONDA[name][-1]))
    return found


def program(release):
    language, _, number = release.partition("-")
    if not number:
        return PYTHON if language == "python" else tool(language)
    return download(f"{release.replace('python', 'cpython')}/bin/{language}")


def script(release, name):
    """The fixture of this name that is written in the release's language."""
    language = language_of(release)
    return fixture(f"{language}/{name}.{ENDINGS[language]}")


def start(lab, release, name, *arguments, options=(), **popen):
    words = [*OPTIONS[language_of(release)], *options, script(release, name), *arguments]
    return lab.start(program(release), *words, **popen)


def watch(lab, target, line, *arguments):
    """Traces the work that this line names, and lets the target exit. Gives its answer too."""
    tracer = lab.trace(*arguments, "-p", target.pid)
    answer = target.go(line)
    result = tracer.stop()
    target.finish()
    return answer, result
