"""What a user installs: a fresh clone's build, make install, the tarball and the .deb."""

import hashlib
import os
import re
import subprocess
import tarfile

import pytest

from harness import ROOT, fixture, tool

pytestmark = [pytest.mark.once, pytest.mark.host_only]


def run(*command, **options):
    """Runs as from a user's shell, with nothing inherited from the make that runs the tests."""
    env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], **options.pop("env", {})}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def release_from_clone(folder, **options):
    run("git", "-c", "safe.directory=*", "clone", "--quiet", ROOT, folder, **options)
    run("make", f"-j{os.cpu_count()}", cwd=folder, **options)
    run("make", "dist", cwd=folder, **options)
    return folder


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return release_from_clone(tmp_path_factory.mktemp("release") / "oldtrace")


def released(clone, pattern):
    (path,) = (clone / "dist").glob(pattern)
    return path


def assert_traces(lab, program):
    steps = fixture("harness/steps")
    target = lab.start(steps)
    options = {"program": program, "cwd": "/"}
    result = lab.observe(target, "calls", "--func", f"{steps}:step", target.pid, **options)
    assert list(result.calls().values()) == [25]


def test_a_fresh_clone_builds_a_tracer_and_stays_clean(lab, clone, tmp_path):
    run("cp", clone / "oldtrace", tmp_path)
    assert_traces(lab, tmp_path / "oldtrace")
    assert run("git", "status", "--porcelain", cwd=clone) == ""


def test_make_demo_traces_the_bundled_program(clone):
    output = run("make", "demo", cwd=clone)
    assert re.search(r"shop:handle_order +200 ", output)
    missed = re.findall(r"look_up_price 0x(?:7|39)\n +look_up_price\n +handle_order", output)
    assert len(missed) == 4
    assert f"main;handle_order;render_receipt;malloc {200 * 16384}\n" in output


def test_the_deb_installs_traces_and_is_removed(lab, clone, tmp_path):
    (tmp_path / "var/lib/dpkg").mkdir(parents=True)
    dpkg = [tool("dpkg"), f"--root={tmp_path}", "--log=/dev/null", "--path-include=*"]
    run(*dpkg, "--install", released(clone, "*.deb"))
    assert run(*dpkg, "--verify", "oldtrace") == ""
    assert_traces(lab, tmp_path / "usr/bin/oldtrace")
    assert "garbage" in run("man", "-M", tmp_path / "usr/share/man", "oldtrace")
    assert (tmp_path / "usr/share/zsh/vendor-completions/_oldtrace").exists()
    run(*dpkg, "--purge", "oldtrace")
    assert not (tmp_path / "usr").exists()


def test_the_tarball_traces_and_carries_the_notices(lab, clone, tmp_path):
    run("tar", "-xf", released(clone, "*x86_64.tar.gz"), "--strip-components=1", cwd=tmp_path)
    assert_traces(lab, tmp_path / "bin/oldtrace")
    notices = tmp_path / "share/doc/oldtrace/licences"
    assert {"LGPL-2.1", "LGPL-3", "libc6", "libelf", "libcapstone"} <= set(os.listdir(notices))
    assert "glibc (= " in (notices / "debian-sources").read_text()


def test_the_source_tarball_holds_the_commit(clone):
    with tarfile.open(released(clone, "*source.tar.gz")) as archive:
        names = [name.partition("/")[2] for name in archive.getnames()]
    assert names == run("git", "ls-files", "-z", cwd=clone).split("\0")[:-1]


def test_checksums_cover_the_release_and_do_not_change(clone):
    files = sorted(path for path in (clone / "dist").iterdir() if path.name != "SHA256SUMS")
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in files]
    run("make", "dist", cwd=clone, umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert len(sums) == 3
    assert sorted(released(clone, "SHA256SUMS").read_text().splitlines()) == sorted(sums)


@pytest.mark.long
def test_a_clone_in_another_place_releases_the_same_bytes(clone, tmp_path):
    env = {"TZ": "Asia/Tokyo", "LANG": "C.UTF-8", "CCACHE_DISABLE": "1"}
    other = release_from_clone(tmp_path / "another name", umask=0o077, env=env)
    run("git", "diff", "--exit-code", "--no-index", clone / "dist", other / "dist")


def test_install_honours_prefix_and_destdir_and_spares_other_programs(clone, tmp_path):
    prefix = tmp_path / "with space/opt/tools"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/ugc").write_text("BCC's")
    place = [f"DESTDIR={tmp_path}/with space", "PREFIX=/opt/tools"]

    run("make", "install", *place, cwd=clone)
    assert "--min-ms" in run(prefix / "bin/funcslower", "--help")
    assert "--latency" in run(prefix / "bin/ucalls", "--help")
    for name in ("man/man1/oldtrace.1", "bash-completion/completions/oldtrace"):
        assert "alloc" in (prefix / "share" / name).read_text()

    run("make", "uninstall", *place, cwd=clone)
    left = [path for path in tmp_path.rglob("*") if not path.is_dir()]
    assert [(path.name, path.read_text()) for path in left] == [("ugc", "BCC's")]


def test_plain_make_names_a_missing_library(clone, tmp_path):
    (tmp_path / "capstone").mkdir()
    (tmp_path / "capstone/capstone.h").write_text("#error as good as absent\n")
    with pytest.raises(AssertionError, match=r"apt-get install libcapstone-dev\n"):
        run("make", f"BUILD={tmp_path}/build", f"CPPFLAGS=-I{tmp_path}", cwd=clone)
