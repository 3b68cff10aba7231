"""slow and calls --func on plain C, as each optimisation level compiles it."""

import re

import pytest
from harness import fixture
from scenario import NAP_NS, calls, slow

LONG = pytest.mark.long
OTHER_BUILDS = [pytest.param(x, marks=LONG) for x in ("O3", "Os", "clang", "static")]
EVERY_BUILD = ["O0", "O2", "cet", *OTHER_BUILDS]
MAINLY_O2 = ["O2", *(pytest.param(x, marks=LONG) for x in ("O0", "cet")), *OTHER_BUILDS]
COUNTS = {"fib": 465, "descend": 200, "six": 10, "leaf": 30, "count_down": 10}


def start(lab, build="O2"):
    return lab.start(fixture(f"code/calls-{build}"))


@pytest.mark.parametrize("build", EVERY_BUILD)
def test_counts_are_exact(lab, build):
    assert calls(lab, start(lab, build), "counts", *COUNTS).counts() == COUNTS


@pytest.mark.parametrize("build", MAINLY_O2)
def test_timed_counts_are_exact(lab, build):
    played = calls(lab, start(lab, build), "counts", *COUNTS, flags=["-L"])
    assert played.counts() == COUNTS
    assert not any(played.result.summary()["losses"].values())


@pytest.mark.once
@pytest.mark.host_only
def test_many_probes_that_share_programs_keep_their_names(lab):
    """The functions of libc are there only to make the probes many."""
    timed = calls(lab, start(lab), "counts", *COUNTS, "c:isw*", flags=["-L", "-v"])
    assert len(user_probes(timed.result)) >= 32 and timed.counts() == COUNTS
    played = slow(lab, start(lab), "nested", "outer", "inner", "c:isw*")
    played.check_times("outer", naps=2)
    assert len(played.calls("inner")) == 6


@pytest.mark.parametrize("build", MAINLY_O2)
def test_recursive_time_counts_once(lab, build):
    played = calls(lab, start(lab, build), "descend", "descend", flags=["-L"])
    assert NAP_NS <= played.totals()["descend"]["time_ns"] <= played.measured[200]


@pytest.mark.parametrize("build", MAINLY_O2)
def test_each_level_of_a_recursion_is_timed(lab, build):
    levels = slow(lab, start(lab, build), "descend", "descend", flags=["-a", 1]).calls("descend")
    assert [int(call["arguments"][0], 16) for call in levels] == list(range(200))
    assert [int(call["result"], 16) for call in levels] == list(range(1, 201))
    durations = [call["duration_ns"] for call in levels]
    assert NAP_NS <= durations[0] and durations == sorted(durations)


@pytest.mark.parametrize("build", MAINLY_O2)
def test_nested_calls(lab, build):
    played = slow(lab, start(lab, build), "nested", "outer", "inner")
    played.check_times("outer", naps=2)
    inner = played.calls("inner")
    assert [int(call["result"], 16) for call in inner] == [100, 100, 200, 200, 300, 300]
    for outer, first, second in zip(played.calls("outer"), inner[::2], inner[1::2]):
        assert first["duration_ns"] + second["duration_ns"] <= outer["duration_ns"]


@pytest.mark.parametrize("build", EVERY_BUILD)
def test_arguments_and_results(lab, build):
    played = slow(lab, start(lab, build), "arguments", "six", flags=["-a", 6])
    played.check_times("six", naps=0)
    arguments = [[int(word, 16) for word in call["arguments"]] for call in played.calls("six")]
    assert arguments == [[i, 0x20, 2**64 - 3, 0x4000000000, 5, 0] for i in (1, 2, 3)]


@pytest.mark.parametrize("build", MAINLY_O2)
def test_every_return_of_a_switch(lab, build):
    slow(lab, start(lab, build), "choose", "choose", "inner", "leaf").check_times("choose")


@pytest.mark.parametrize("build", MAINLY_O2)
def test_tail_calls_are_part_of_the_call(lab, build):
    played = slow(lab, start(lab, build), "tail", "tail_first", "tail_last", "inner")
    played.check_times("tail_first")
    assert (len(played.calls("tail_last")), len(played.calls("inner"))) == (3, 12)


@pytest.mark.parametrize("build", MAINLY_O2)
def test_a_tail_call_into_a_library_that_is_not_bound_yet(lab, build):
    slow(lab, start(lab, build), "library", "tail_to_library").check_times("tail_to_library")


@pytest.mark.parametrize("build", ["O2", pytest.param("clang", marks=LONG)])
def test_recursion_by_tail_calls(lab, build):
    slow(lab, start(lab, build), "rally", "ping").check_times("ping", naps=4)
    played = calls(lab, start(lab, build), "rally", "ping", "pong", flags=["-L"])
    assert played.counts() == {"ping": 8, "pong": 8}
    assert 8 * NAP_NS <= played.totals()["ping"]["time_ns"] <= sum(played.measured.values())
    assert played.loss("unreturned_calls") == 0


def test_a_tail_call_through_a_pointer_is_refused_in_plain_c_too(lab):
    target = start(lab)
    spec = f"{target.command[0]}:tail_by_pointer"
    assert "a jump through a pointer" in lab.run("slow", "-p", target.pid, spec, status=1).stderr
    assert calls(lab, target, "pointer", "tail_by_pointer").counts() == {"tail_by_pointer": 3}


@pytest.mark.parametrize("build", MAINLY_O2)
def test_an_ifunc_stands_for_its_implementation(lab, build):
    slow(lab, start(lab, build), "indirect", "indirect").check_times("indirect")


def test_ifuncs_and_versions_in_the_c_library(lab):
    played = calls(lab, start(lab), "libc", "c:wcslen", "c:memrchr", "c:realpath")
    assert played.counts() == {"wcslen": 25, "memrchr": 25, "realpath": 25}


def test_strlen_and_memcpy(lab):
    played = slow(lab, start(lab), "strings", "c:strlen", "c:memcpy", flags=["-a", 3])
    lengths = [call for call in played.calls("strlen") if call["result"] == hex(777)]
    copies = [call for call in played.calls("memcpy") if call["arguments"][2] == hex(778)]
    assert (len(lengths), len(copies)) == (25, 25)


def test_aliases_and_repeats_count_once(lab):
    played = calls(lab, start(lab), "counts", "leaf", "leaf_alias", "lea*", "leaf")
    assert played.counts() == {"leaf": 30}
    assert "leaf_alias is the same code as" in played.result.stderr


def user_probes(result):
    return set(re.findall(r"uprobe (\S+\+0x\w+)", result.stderr))


@pytest.mark.parametrize("build", ["cet", *(pytest.param(x, marks=LONG) for x in ("O2", "O3"))])
def test_moved_probes_see_what_unmoved_ones_do(lab, build):
    def observe(no_slide):
        options = {"flags": ["-v", "-U", "-a", 1], "env": {"OLDTRACE_NO_SLIDE": no_slide}}
        names = ("choose", "inner", "leaf", "fib", "seldom")
        result = slow(lab, start(lab, build), "choose", *names, **options).result
        keys = ("function", "arguments", "result", "user_stack")
        return [[call[key] for key in keys] for call in result.json("slow")], user_probes(result)

    (moved, moved_probes), (unmoved, unmoved_probes) = observe("0"), observe("1")
    # These functions start with a push, after an endbr64 in one build.
    assert moved_probes != unmoved_probes or (build != "cet" and lab.kernel >= (4, 16))
    assert len(moved) == 21 and moved == unmoved
    assert moved[0][3][:2] == ["choose", "run_choose"]


@pytest.mark.once
@pytest.mark.parametrize(
    "spec, complaint",
    [
        ("{program}:decsend", "did you mean {program}:descend?"),
        ("{program}:usleep", "imports it"),
        ("{program}:zz*", "no function matches zz*"),
        ("nosuchlibrary:open", "no library or program nosuchlibrary"),
        ("c:gettimeofday", "vDSO"),
        ("c:*", "limit of 2000 functions"),
    ],
)
def test_bad_names_are_explained(lab, spec, complaint):
    target = start(lab)
    program = target.command[0]
    result = lab.run("slow", "-p", target.pid, spec.format(program=program), status=1)
    assert complaint.format(program=program) in result.stderr.splitlines()[-1]


@LONG
@pytest.mark.once
@pytest.mark.host_only
def test_a_thousand_functions_count_the_same_moved_or_not(lab):
    def observe(no_slide):
        options = {"flags": ["-v"], "env": {"OLDTRACE_NO_SLIDE": no_slide}}
        played = calls(lab, start(lab), "libc", "c:[i-w]*", **options)
        # The fixture was waiting in read before tracing began, and may be again by its end.
        return {**played.counts(), "read": 0}, user_probes(played.result)

    (moved, moved_probes), (unmoved, unmoved_probes) = observe("0"), observe("1")
    assert len(moved_probes) >= 1000 and len(moved_probes - unmoved_probes) >= 200
    assert moved == unmoved
    assert [moved[name] for name in ("wcslen", "memrchr", "realpath")] == [25, 25, 25]
