"""stacks, and script frames, against what each runtime and other tools say of the same moment."""

import json
import re

import pytest

import go_builds
import java
from harness import download, fixture, tool, wait_until
from releases import MAGLEV, conda, releases, script, start, watch
from samples import THREAD_START, function_of

pytestmark = pytest.mark.once


def stacks(lab, target, *options):
    return lab.run("stacks", "--format", "json", *options, target.pid).json("stack")


def waiting(lab, target, *options):
    """Once every thread has come to rest."""

    def look():
        rows = stacks(lab, target, *options)
        return (
            all(row["state"].startswith("wait") for row in rows if row["kind"] == "thread") and rows
        )

    return wait_until(look, "every thread to wait")


def places(stack, file):
    """The function and the line of each frame in this file, innermost first."""
    matches = [re.fullmatch(rf"(.*) \({re.escape(str(file))}:(\d+)\)", frame) for frame in stack]
    return [(function_of(match[1]), int(match[2])) for match in matches if match]


@pytest.mark.parametrize("build", ["O0", "O2"])
def test_a_deadlock_and_a_spin_look_different(lab, build):
    target = lab.start(fixture(f"profile/threads-{build}"), "deadlock", "spin", "stale")

    def report():
        text = lab.run("stacks", target.pid).stdout
        return (
            re.search(r'2 threads, waiting in futex: \d+ "worker", \d+ "worker"\n', text) and text
        )

    text = wait_until(report, "the deadlock")
    assert re.search(
        rf"pthread_mutex_lock\S*\n    debit\n    transfer\n    \S+\n    {THREAD_START}", text
    )
    assert re.search(r'1 thread, running: \d+ "spin"\n    spin\n', text)
    assert "    with_alloca\n    stale\n" in text and "descend" not in text


def test_a_thread_that_waits_in_clone_has_its_callers(lab):
    target = lab.start(fixture("profile/threads-O2"), "spawn")
    (stack,) = [row["stack"] for row in waiting(lab, target) if "clone" in row["state"]]
    assert stack[1] == "spawn" and re.fullmatch(THREAD_START, stack[-1])


@pytest.mark.host_only
def test_native_stacks_are_gdb_s(lab):
    target = lab.start(fixture("profile/threads-O2"), "deadlock", "stale", 1)
    ours = {tid: row["stack"] for row in waiting(lab, target) for tid in row["ids"]}
    judge = lab.output(tool("gdb"), "-batch", "-nx", "-p", target.pid, "-ex", "thread apply all bt")
    for tid, text in re.findall(
        r"(?s)\nThread \d+ [^\n]*LWP (\d+)[^\n]*\n(.*?)(?=\n\n|\n\[)", judge
    ):
        own = re.findall(r"(\w+) \(.*\) at \S*threads\.c", text)
        assert own and [frame for frame in ours.pop(int(tid)) if frame in own] == own
    assert not ours


@pytest.mark.parametrize("release", releases("python"))
def test_python_threads_are_where_python_says(lab, release):
    target = start(lab, release, "stacks")
    own, file = json.loads(target.ready), script(release, "stacks")
    ours = {tid: row["stack"] for row in waiting(lab, target, "--lines") for tid in row["ids"]}
    for tid, name in own["threads"].items():
        expected = [
            (function, line)
            for function, path, line in own["stacks"].get(name, [])
            if path == str(file)
        ]
        assert name == "MainThread" or places(ours[int(tid)], file)[1:] == expected
    names = {frame.split(" (")[0] for stack in ours.values() for frame in stack}
    assert {"Cart.Line.größe", "Cart.total.<locals>.add", "价格", "lfind"} <= names


def visit(lab, release, place, *options):
    """The runtime's own backtrace at this place, and the stack that has the most of the script."""
    target = start(lab, release, "places", options=options)
    own = json.loads(target.go(place))
    found = [
        places(row["stack"], script(release, "places")) for row in waiting(lab, target, "--lines")
    ]
    return own, max(found, key=lambda frames: ("wait" in dict(frames), len(frames)))


@pytest.mark.host_only
@pytest.mark.parametrize("place", "classes blocks thread fiber deep library compiled".split())
@pytest.mark.parametrize("release", releases("ruby"))
def test_ruby_is_where_ruby_says(lab, release, place):
    own, ours = visit(lab, release, place)
    lines = [line for _, path, line in own[1:] if path == str(script(release, "places"))]
    # Ruby gives a C method the line of its caller.
    assert (
        ours[0][0] == "wait"
        and [*dict.fromkeys(lines)]
        == [*dict.fromkeys(line for _, line in ours[1:])][: len({*lines})]
    )
    assert place != "deep" or [name for name, _ in ours].count("descend") == 201


@pytest.mark.parametrize("place", "methods callback generators deep".split())
@pytest.mark.parametrize("release", releases("php"))
def test_php_is_where_php_says(lab, release, place):
    own, ours = visit(lab, release, place)
    assert [line for _, line in ours[1:]] == [line for _, _, file, line in own if file]
    assert {function for _, function, _, _ in own if "closure" not in function} - {"array_map"} <= {
        *dict(ours)
    }


@pytest.mark.parametrize("release", releases("php", since=(8, 1)))
def test_php_shows_a_fiber(lab, release):
    assert [name for name, _ in visit(lab, release, "fiber")[1]][:5] == [
        "wait",
        "total",
        "open",
        "__get",
        "methods",
    ]


@pytest.mark.parametrize(
    "place",
    [
        "methods",
        *(
            pytest.param(x, marks=pytest.mark.host_only)
            for x in ("callback", "generator", "deep", "compiled")
        ),
    ],
)
@pytest.mark.parametrize("release", releases("node"))
def test_node_is_where_v8_says(lab, release, place):
    own, ours = visit(lab, release, place)
    assert [name for name, _ in ours[:2]] == ["readLine", "wait"]
    assert [line for _, line in ours[2:]] == [line for _, line in own[1:]]
    assert all(
        theirs.split()[-1] in name for (theirs, _), (name, _) in zip(own, ours[1:]) if theirs
    )


@pytest.mark.host_only
@pytest.mark.parametrize("release", MAGLEV)
def test_calls_that_maglev_inlined_are_where_v8_says(lab, release):
    own, ours = visit(lab, release, "inlined", "--no-turbofan")
    assert [name for name, _ in own[1:4]] == ["relay", "forward", "dispatch"]
    assert [list(place) for place in ours[2:5]] == own[1:4]


@pytest.mark.long
@pytest.mark.conda
@pytest.mark.host_only
def test_python_agrees_with_py_spy(lab):
    target = start(lab, "python", "stacks")
    ours = {tid: row["stack"] for row in waiting(lab, target, "--lines") for tid in row["ids"]}
    judge = json.loads(
        lab.output(download("py-spy-0.4/bin/py-spy"), "dump", "-j", "-p", target.pid)
    )
    file = script("python", "stacks")
    assert len(judge) == len(ours)
    for thread in judge:
        theirs = [(x["name"], x["line"]) for x in thread["frames"] if x["filename"] == str(file)]
        assert places(ours[thread["os_thread_id"]], file) == theirs


@pytest.mark.host_only
@pytest.mark.parametrize("release", [conda("ruby-3.3")])
def test_ruby_agrees_with_rbspy(lab, release):
    """By name alone: rbspy gives the line of the next instruction, and Ruby itself does not."""
    target = start(lab, release, "places")
    target.go("deep")
    ours = places(waiting(lab, target, "--lines")[0]["stack"], script(release, "places"))
    judge = lab.output(download("rbspy-0.45/bin/rbspy"), "snapshot", "--pid", target.pid)
    theirs = re.findall(r"(?m)^(?:\S+[#.])?(\S+) - \S+places.rb:\d+", judge)
    assert [name for name, _ in ours] == theirs[::-1] and len(theirs) == 204


@pytest.mark.host_only
@java.each_jdk_from_8
def test_java_agrees_with_jstack(lab, jdk):
    target = java.start(lab, jdk=jdk)
    target.go("contend")
    ours = [row["stack"] for row in waiting(lab, target, "--lines") if "Split.contend" in str(row)]
    judge = lab.output(
        java.debian_home() / "bin/jstack" if jdk == "debian" else download(f"jdk-{jdk}/bin/jstack"),
        target.pid,
    )
    theirs = re.findall(r"at fixture\.(\w+\.\w+)\((\w+\.java:\d+)\)", judge)
    found = re.findall(r"fixture/(Split\.\w+) \((?:\S+/)?(\w+\.java:\d+)\)", str(ours))
    assert (
        sorted(found) == sorted(frame for frame in theirs if frame[0].startswith("Split"))
        and len(found) == 2
    )


@go_builds.builds(["debian-stripped", "1.16-stripped", "1.26-cgopie"], go_builds.LONG)
def test_goroutines_are_where_go_says(lab, build):
    target = lab.start(go_builds.program(build))
    go_builds.work(target, "park 3")

    def parked():
        rows = [row for row in stacks(lab, target) if row["kind"] == "goroutine"]
        rows = [row for row in rows if any(frame.startswith("main.wait") for frame in row["stack"])]
        return [row["count"] for row in rows] == [3] * (5 + ("cgo" in build)) and rows

    ours = {id: row for row in wait_until(parked, "the goroutines to wait") for id in row["ids"]}
    go_builds.work(target, "dump")
    target.expect("end of dump")
    for id, reason, text in re.findall(
        r"goroutine (\d+) \[(.*)\]:\n((?:.+\n)*?)created by main",
        target.stderr.text.split("\n\n", 1)[1],
    ):
        if "main.wait" in text:
            row = ours.pop(int(id))
            assert reason.split(",")[0] in row["state"] or reason == "syscall"
            assert [x for x in row["stack"] if x.startswith("main.")] == re.findall(
                r"(?m)^(main\.\w+)\(", text
            )
    assert not ours


@pytest.mark.parametrize("release", releases("python"))
@pytest.mark.parametrize("idle_threads", [0, pytest.param(300, marks=pytest.mark.host_only)])
def test_a_slow_call_has_the_frames_of_its_moment(lab, release, idle_threads):
    target = start(lab, release, "waits", idle_threads)
    _, result = watch(lab, target, "go", "slow", "-m", "50", "-U", "--format", "json", "c:flock")
    names = [[x.split(" (")[0] for x in row["user_stack"]] for row in result.json("slow")]
    views = [(stack.count("Views.checkout"), stack.count("Views.refund")) for stack in names]
    assert views == [(1, 0), (1, 0), (0, 101), (0, 101)]
    assert all(stack[0] == "flock" and "wait_for" in stack for stack in names)


@pytest.mark.parametrize("release", ["python", "ruby", "php"])
def test_native_shows_the_interpreter_too(lab, release):
    target = start(lab, release, "calls")
    plain, native = (waiting(lab, target, *flags)[0]["stack"] for flags in ([], ["--native"]))
    assert [frame for frame in native if frame in plain] == plain and len(native) > len(plain) + 2


@pytest.mark.host_only
def test_an_unknown_release_says_so_and_shows_native_frames(lab, tmp_path):
    original = open(tool("python3"), "rb").read()
    symbols = lab.output("objdump", "-T", tool("python3"))
    address = int(re.search(r"(?m)^(\w+) .* Py_Version$", symbols)[1], 16)
    minor = address - 0x400000 + 2
    assert original[minor] == 11
    (tmp_path / "python").write_bytes(original[:minor] + b"\x63" + original[minor + 1 :])
    (tmp_path / "python").chmod(0o755)
    result = lab.run("stacks", lab.start(tmp_path / "python", script("python", "calls")).pid)
    assert "3.99" in result.stderr and "_PyEval_EvalFrameDefault" in result.stdout
