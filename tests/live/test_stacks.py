"""Native stacks: whole where they can be, marked where they are not, and named."""

import os
import re
import shutil
import signal
import tempfile

import pytest

from harness import fixture, tool, wait_until

CUT = "[truncated]"
PLAIN = ["spot", "inner", "middle", "plain", "main"]


def trace_spot(lab, target, program, *options):
    return lab.trace("slow", "-p", target.pid, "-U", "-m", "0", *options, f"{program}:spot")


def stacks_of(lab, program, lines, *options):
    target = lab.start(program)
    tracer = trace_spot(lab, target, program, *options)
    for line in lines:
        target.go(line)
    result = tracer.stop()
    target.finish()
    return [row.stack for row in result.slow_rows()], result


def assert_whole(stack, start):
    assert stack[: len(start)] == start
    assert stack[-1] == "_start" and len(stack) <= len(start) + 3, stack


def without_libc(stack, first, last):
    """The C library's own frames differ with its version and its debug symbols."""
    between = stack[stack.index(first) + 1 : stack.index(last)]
    assert 1 <= len(between) <= 5, stack
    return stack[: stack.index(first) + 1] + stack[stack.index(last) :]


@pytest.mark.parametrize("build", ["O0", "O2", "O3", "static"])
def test_stacks_are_whole_without_frame_pointers(lab, build):
    kinds = ["plain", "dynamic", "no_return", "library", "signalled", "vdso", "thread"]
    stacks, _ = stacks_of(lab, fixture(f"stacks/frames-{build}"), kinds)
    plain, dynamic, no_return, library, signalled, vdso, thread = stacks

    assert_whole(plain, PLAIN)
    assert_whole(dynamic, ["spot", "inner", "realigned", "dynamic", "main"])
    assert_whole(no_return, ["spot", "never_returns", "ends_in_call", "no_return", "main"])
    assert_whole(without_libc(library, "compare", "library"), "spot compare library main".split())
    for stack, caller in ((signalled, "signalled"), (vdso, "vdso")):
        assert_whole(
            without_libc(stack, "on_signal", caller), ["spot", "on_signal", caller, "main"]
        )
    assert re.match(r"\[vdso\]\+0x|(__vdso_)?clock_gettime", vdso[3]), vdso
    assert vdso[4] == "clock_gettime" or "clock_gettime" in vdso[5], vdso
    assert thread[:5] == [*PLAIN[:4], "thread_start"] and len(thread) == 7 and CUT not in thread


def test_frame_pointers_lead_on_where_there_is_no_table(lab):
    (plain, library), _ = stacks_of(lab, fixture("stacks/frames-pointers"), ["plain", "library"])
    assert_whole(plain, PLAIN)
    assert_whole(without_libc(library, "compare", "library"), "spot compare library main".split())


@pytest.mark.once
def test_a_callers_frame_pointer_is_not_taken_for_the_callees(lab):
    (stack,), _ = stacks_of(lab, fixture("stacks/frames-O0"), [str(fixture("stacks/blind.so"))])
    assert stack == ["spot", "first_hidden", CUT]


def test_a_cut_stack_is_marked_and_counted(lab):
    program = fixture("stacks/frames-O2")
    kinds = ["large", "other_stack", "plain"]
    (large, other_stack, plain), result = stacks_of(lab, program, kinds, "--stack-size", "8192")

    assert large == ["spot", *["descend"] * (len(large) - 2), CUT] and 8 <= len(large) <= 11
    assert other_stack[:2] == ["spot", "on_signal"] and other_stack[4:] == [CUT]
    assert_whole(plain, PLAIN)
    assert re.search(r"\b2 stacks .*--stack-size", result.stderr), result.stderr


def test_a_larger_copy_reaches_further(lab):
    program = fixture("stacks/frames-O2")
    (large, deep), _ = stacks_of(lab, program, ["large", "deep"], "--stack-size", "60000")

    assert_whole(large, ["spot", *["descend"] * 40, "large", "main"])
    assert deep == ["spot", *["descend"] * 511, CUT]


def test_stacks_pass_through_other_timed_functions(lab):
    program = fixture("stacks/frames-O2")
    others = [f"{program}:{name}" for name in ("inner", "middle")]
    stacks, _ = stacks_of(lab, program, ["plain"], *others)

    assert len(stacks) == 3
    for depth, stack in enumerate(stacks):
        assert_whole(stack, PLAIN[depth:])


@pytest.mark.host_only
def test_another_tracers_uretprobe_cuts_the_stack_cleanly(lab):
    program = fixture("stacks/frames-O2")
    target = lab.start(program)
    script = f'uretprobe:{program}:middle {{ print("returned"); }} i:ms:50 {{ print("live"); }}'
    other = lab.spawn(tool("bpftrace"), "-B", "line", "-p", target.pid, "-e", script)
    other.expect("^live")
    tracer = trace_spot(lab, target, program)
    target.go("plain")
    assert [row.stack for row in tracer.stop().slow_rows()] == [["spot", "inner", "middle", CUT]]
    other.expect("^returned")


def test_names_outlast_dlclose_and_the_target(lab):
    program = fixture("stacks/frames-O2")
    target = lab.start(program)
    tracer = trace_spot(lab, target, program)
    tracer.signal(signal.SIGSTOP)
    for name in ("first", "other", "first"):
        target.go(str(fixture(f"stacks/{name}.so")))
    target.finish()
    tracer.signal(signal.SIGCONT)

    rows = tracer.wait().slow_rows()
    for row, name in zip(rows, ("first", "other", "first"), strict=True):
        assert_whole(row.stack, ["spot", f"{name}_hidden", "plugin_run", "plugin", "main"])


@pytest.mark.once
@pytest.mark.parametrize("build", ["stripped", "headless"])
def test_a_frame_without_a_name_gives_its_address(lab, build):
    (stack,), _ = stacks_of(lab, fixture(f"stacks/frames-{build}"), ["plain"])
    addresses = [re.fullmatch(rf"frames-{build}\+0x(\w+)", frame)[1] for frame in stack[1:5]]
    assert CUT not in stack and len(stack) == 8

    target = lab.start(fixture("stacks/frames-O2"))
    listed = lab.run("list", "--format", "json", target.pid, "frames-O2:*").json("function")
    starts = sorted((int(f["addresses"][0], 16), f["name"].split(":")[1]) for f in listed)
    holders = [max(s for s in starts if s[0] <= int(address, 16))[1] for address in addresses]
    assert holders == PLAIN[1:]


@pytest.mark.once
@pytest.mark.parametrize(
    "build, place, given",
    [
        ("mini", None, False),
        ("linked", "bin/frames.debug", False),
        ("linked", "bin/.debug/frames.debug", False),
        ("linked", "debug/frames.debug", True),
        ("stripped", "debug/program.debug", True),
        ("stripped", "debug/.build-id/01/23456789abcdef.debug", True),
    ],
)
def test_stripped_names_are_found(lab, tmp_path, build, place, given):
    program = install(fixture(f"stacks/frames-{build}"), tmp_path / "bin/program")
    if place:
        install(fixture("stacks/frames.debug"), tmp_path / place)
    options = ["--debug-dir", tmp_path / "debug"] if given else []
    (stack,), _ = stacks_of(lab, program, ["plain"], *options)
    assert_whole(stack, PLAIN)


@pytest.mark.once
@pytest.mark.parametrize("build", ["linked", "stripped"])
def test_another_builds_debug_file_is_not_believed(lab, tmp_path, build):
    program = install(fixture(f"stacks/frames-{build}"), tmp_path / "program")
    for name in ("frames.debug", "program.debug", ".build-id/01/23456789abcdef.debug"):
        install(fixture("stacks/frames-O0"), tmp_path / name)
    (stack,), _ = stacks_of(lab, program, ["plain"], "--debug-dir", tmp_path)
    assert all(frame.startswith("program+0x") for frame in stack[1:5]), stack


def install(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)
    return destination


def start_contained(lab, program, setup):
    """The program as pid 1, with a /tmp of its own. Returns it and its pid outside."""
    # The checkout may be under /tmp, so the fixtures are reached through the working directory.
    script = f"mount -t tmpfs none /tmp && {setup} && exec {program}"
    target = lab.start(
        tool("unshare"),
        "--mount",
        "--pid",
        "--fork",
        "sh",
        "-c",
        script,
        cwd=fixture("stacks/jit").parent,
    )
    children = lab.output("sh", "-c", f"grep -ls '^PPid:.{target.pid}$' /proc/[0-9]*/status; :")
    return target, int(children.split("/")[2])


def test_a_containers_debug_file_is_read_after_it_is_gone(lab):
    target, pid = start_contained(lab, "/tmp/frames-linked", "cp frames-linked frames.debug /tmp")
    tracer = lab.trace("slow", "-p", pid, "-U", "-m", "0", "c:qsort")
    tracer.signal(signal.SIGSTOP)
    target.go("library")
    target.finish()
    tracer.signal(signal.SIGCONT)
    (row,) = tracer.wait().slow_rows()
    assert_whole(row.stack[1:], ["library", "main"])


@pytest.mark.parametrize(
    "program, callers",
    [
        ("mangled", ["db::Table<int>::scan", "db::Table<int>::operator[]", "main"]),
        ("mangled-rust", ["mangled::table::Table<T>::scan", "mangled::main"]),
    ],
)
@pytest.mark.once
def test_names_are_demangled(lab, program, callers):
    target = lab.start(fixture(f"stacks/{program}"))
    (row,) = lab.observe(target, "slow", "-p", target.pid, "-U", "-m", "0", "c:getppid").slow_rows()
    stack = [re.sub(r"Table<u8>>|Table<u8>", "Table<T>", name).lstrip("<") for name in row.stack]
    first = stack.index(callers[0])
    assert stack[first : first + len(callers)] == callers and stack[-1] == "_start"


@pytest.fixture
def hidden_file():
    """A file that the /tmp of a container covers."""
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        yield file.name


class Generated:
    """The jit fixture in a container, and its perf map as seen from outside."""

    def __init__(self, lab):
        self.lab = lab
        self.target, self.pid = start_contained(lab, "./jit", "true")
        self.address = int(self.target.ready, 16)
        self.map = f"/proc/{self.pid}/root/tmp/perf-1.map"

    def write(self, text, path=None):
        with open(path or self.map, "a", newline="") as file:
            file.write(text.format(address=self.address))

    def trace(self):
        return self.lab.trace("slow", "-p", self.pid, "-U", "-m", "0", "jit:spot")


def test_generated_code_is_named_by_its_containers_perf_map(lab):
    jit = Generated(lab)
    jit.write("\r\n0x{address:x} 0x8 Cart.total;\033[2J\r\n\n{address:x} 8 Half")
    tracer = jit.trace()
    tracer.signal(signal.SIGSTOP)
    jit.target.go()
    jit.target.finish()
    tracer.signal(signal.SIGCONT)
    (row,) = tracer.wait().slow_rows()
    assert_whole(row.stack, ["spot", "Cart.total:?[2J", "main"])


@pytest.mark.once
def test_a_perf_map_may_appear_while_tracing(lab):
    jit = Generated(lab)
    tracer = jit.trace()
    jit.target.go()
    tracer.expect(rf"\[anon\]\+{jit.address + 5:#x}")
    jit.write("{address:x} 8 compiled later\n")
    wait_until(lambda: jit.target.go() or "compiled later" in tracer.stdout.text, "the new name")
    tracer.stop()


@pytest.mark.once
@pytest.mark.parametrize(
    "fault, message",
    [
        ("fifo", "not a regular file"),
        ("link", "symbolic link to nothing inside"),
        ("huge", "larger than the limit of 128 MiB"),
        ("foreign", "belongs neither to root nor to the user"),
    ],
)
def test_an_unfit_perf_map_is_refused(lab, hidden_file, fault, message):
    jit = Generated(lab)
    if fault == "fifo":
        os.mkfifo(jit.map)
    elif fault == "link":
        jit.write("{address:x} 8 from the host\n", hidden_file)
        os.symlink(f"../../..{hidden_file}", jit.map)
    else:
        jit.write("{address:x} 8 unwanted\n")
    if fault == "huge":
        os.truncate(jit.map, 1 << 36)
    if fault == "foreign":
        os.chown(jit.map, 12345, 12345)

    tracer = jit.trace()
    jit.target.go()
    jit.target.go()
    result = tracer.stop()
    assert result.stderr.count(message) == 1, result.stderr
    for row in result.slow_rows():
        assert_whole(row.stack, ["spot", f"[anon]+{jit.address + 5:#x}", "main"])
    assert len(result.slow_rows()) == 2


@pytest.mark.once
def test_a_perf_map_does_not_double_javascript_frames(lab, tmp_path):
    flags = ["--perf-basic-prof", "--interpreted-frames-native-stack"]
    target = lab.start(tool("node"), *flags, fixture("stacks/frames.js"), cwd=tmp_path)
    try:
        result = lab.observe(target, "slow", "-p", target.pid, "-U", "-m", "0", "c:getppid")
    finally:
        os.unlink(f"/tmp/perf-{target.pid}.map")
    (row,) = result.slow_rows()
    ours = [match[1] for name in row.stack if (match := re.search(r"(\w+Call) .*frames.js", name))]
    assert ours == ["innerCall", "outerCall"] and row.stack[-1] == "__libc_start_main", row.stack


@pytest.mark.guest_only
def test_kernel_frames_are_named(lab):
    target = lab.start(fixture("stacks/frames-O2"))
    tracer = lab.trace("slow", "-p", target.pid, "-K", "-m", "0", "pipe_write")
    target.go("plain")
    # The call is the one that answers, so it may not have returned yet.
    tracer.expect(" pipe_write")
    (row,) = tracer.stop().slow_rows()
    assert row.stack[0] == "pipe_write" and not any(name.startswith("0x") for name in row.stack)
    # Without stack maps, a kernel that cannot unwind from a kretprobe gives only the caller.
    if lab.as_kernel and len(row.stack) == 3:
        assert row.stack[-1] == "[truncated]"
    else:
        assert "vfs_write" in row.stack and "[truncated]" not in row.stack
