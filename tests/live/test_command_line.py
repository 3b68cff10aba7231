"""Errors, help, the man page, the completions, process names and the links."""

import os
import pty
import re
import shlex
import shutil

import pytest

from cli_work import function, start_collector, start_work
from harness import OLDTRACE, ROOT, fixture, tool

pytestmark = pytest.mark.once

SUBCOMMANDS = ("profile", "stacks", "gc", "alloc", "calls", "slow", "doctor", "list", "cleanup")
TRACING = ("profile", "gc", "alloc", "calls", "slow")
NO_PID = 2**22 + 1

USAGE_ERRORS = {
    "": "name a subcommand",
    "aloc -p 1": "did you mean alloc?",
    "-p 1 gc": "a subcommand must come before -p",
    "gc": "no process to trace",
    "gc PID 2": "unexpected argument '2'",
    "gc 0": "PID takes a whole number",
    "gc PID --milisecond": "did you mean --milliseconds?",
    "gc PID -M fast": "-M takes a number",
    "gc PID -d 0": "-d takes a number",
    "gc PID -l perl": "takes go|java|node|ruby|php|python",
    "gc PID --format pprof": "takes text|json|html for gc",
    "gc PID -o x.folded": "asks for folded",
    "gc PID --as-kernel 3.10": "needs Linux 4.5",
    "gc PID --as-kernel old": "takes a version",
    "gc PID --debug-dir /dev/null": "takes a directory",
    "gc PID --user nobody": "add '-- COMMAND'",
    "gc -p PID -- true": "leave out one",
    "calls PID soon": "INTERVAL takes seconds",
    "calls PID -T 1.5": "-T takes a whole number",
    "calls PID -l none": "nothing to count",
    "calls PID --usdt name": "PROVIDER:NAME",
    "slow -p PID": "no function to trace",
    "slow PID c:read": "goes after -p",
    "slow -p PID -m 1 -u 1 c:read": "-m and -u",
    "slow -p PID -m -1 c:read": "not '-1'",
    "slow -p PID -a 7 c:read": "from 0 to 6",
    "slow -p PID -f --format json c:read": "-f contradicts",
    "alloc": "no process to trace",
    "alloc -p PID -f -o x.html": "-f contradicts",
    "alloc -p PID -s 0": "-s takes a whole number",
    "alloc -p PID -i ok a(": "bad regular expression 'a('",
    "alloc -p PID -e *": "bad regular expression '*'",
    "alloc -e one two": "takes one program",
    "alloc -p PID --exe true": "--exe is in place of -p",
    "alloc -p PID -g": "oldtrace gc",
    "alloc -p PID -d": "use -v",
    "alloc -p PID --format html --interval 1": "add -o FILE",
    "list PID -- true": "starts no command",
}

FAILURES = {
    f"gc {NO_PID}": f"pid {NO_PID}",
    f"alloc -p PID -p {NO_PID}": f"pid {NO_PID}",
    "gc no-such-process": "no process is named",
    "slow -p PID WORK:erand": "did you mean",
    "calls PID --func WORK:frobnicate": "frobnicate",
    "calls PID --usdt shop:sale": "shop:sale",
    "gc PID": "",
    "calls PID -l php": "(?i)php",
    "alloc -p PID -o /proc/no/such/folder.html": "cannot write",
}


@pytest.mark.parametrize("status, cases", [(2, USAGE_ERRORS), (1, FAILURES)], ids=["2", "1"])
def test_each_error_is_one_line_with_its_status(lab, tmp_path, status, cases):
    target = start_work(lab)
    for line, text in cases.items():
        words = line.replace("PID", str(target.pid)).replace("WORK:", function("")).split()
        result = lab.run(*words, status=status, cwd=tmp_path)
        assert re.fullmatch(r"oldtrace: \S.{15,}\n", result.stderr), line
        assert re.search(text if status == 1 else re.escape(text), result.stderr), line
        assert not result.raw and not list(tmp_path.iterdir()), line


def options_in_help(lab, subcommand):
    text = lab.run(subcommand, "--help").stdout
    spellings = re.findall(r"^  (-\w)?,? {0,4}(--[\w-]+)?(?= |$)", text, re.M)
    return {spelling for pair in spellings for spelling in pair if spelling}


def test_version_and_overview(lab):
    assert re.fullmatch(r"oldtrace \d+\.\d+\.\d+\n", lab.run("--version").stdout)
    overview = lab.run("--help").stdout
    assert tuple(re.findall(r"^  (\w+)   +\w", overview, re.M)) == SUBCOMMANDS
    assert lab.run("help", "gc").stdout == lab.run("gc", "-h").stdout


@pytest.mark.host_only
@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_every_example_is_a_valid_command_line(lab, tmp_path, subcommand):
    text = lab.run(subcommand, "--help").stdout
    assert max(map(len, text.splitlines())) <= 80
    examples = re.findall(r"^  oldtrace (.*)", text, re.M)
    assert examples
    if subcommand not in TRACING:
        return
    for example in examples:
        # With a target that does not exist, an example gets past the usage checks and no further.
        words = shlex.split(re.sub(r"\b(185|java)\b| -- .*", "", example).replace("-p ", ""))
        result = lab.run(words[0], "-p", NO_PID, *words[1:], status=1, cwd=tmp_path)
        assert f"pid {NO_PID}" in result.stderr


@pytest.mark.host_only
def test_the_man_page_and_the_docs_have_every_option(lab, tmp_path):
    page = tmp_path / "oldtrace.1"
    page.write_text(lab.run("--generate", "man").stdout)
    man = lab.spawn(tool("man"), "--warnings=w", "-l", page, env={"MANWIDTH": "200", "LC_ALL": "C"})
    assert man.wait_exit() == 0 and not man.stderr.text
    text = man.stdout.text
    shared = text[text.index("TRACING OPTIONS") :]
    for subcommand in SUBCOMMANDS:
        section = re.search(rf"^   oldtrace {subcommand}\n((?:(?: {{7}}.*)?\n)+)", text, re.M)[1]
        places = [section + shared]
        if subcommand in TRACING:
            pages = (subcommand, "formats")
            places.append("".join((ROOT / f"docs/{name}.md").read_text() for name in pages))
        for option in options_in_help(lab, subcommand):
            for place in places:
                assert re.search(rf"(?<![\w-]){option}(?![\w-])", place), (subcommand, option)


BASH = """
eval "$("$0" --generate bash)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$(complete -p "$1" | cut -d' ' -f3)
echo "${COMPREPLY[@]}"
"""

# Types a line and a tab into a real zsh, and prints what its completion system was offered.
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=($1 \$fpath); autoload -U compinit; compinit -u -D; source $1/spy"
shift
for line; do
    zpty -w -n shell "$line"$'\t'
    zpty -r shell output '*FOUND<*>END*'
    print -r -- ${${output##*FOUND<}%%>END*}
done
zpty -d shell
"""

ZSH_SPY = r"""
compadd() {
    local -a hits
    if (( ${@[1,(i)(-|--)][(I)-[OAD]]} )); then builtin compadd "$@"; return; fi
    builtin compadd -O hits "$@"
    found+=($hits)
    builtin compadd "$@"
}
unsetopt auto_list auto_menu
spy() { found=(); zle complete-word; BUFFER=; print -r -- "FOUND<$found>""END"; }
zle -N spy
bindkey '^I' spy
"""


@pytest.mark.host_only
@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion_offers_what_the_help_lists(lab, tmp_path, shell):
    wanted = {f"oldtrace {name} -": options_in_help(lab, name) for name in SUBCOMMANDS}
    wanted["funcslower -"] = options_in_help(lab, "slow")
    wanted["oldtrace c"] = {"calls", "cleanup"}
    wanted["oldtrace gc --format "] = {"text", "json", "html"}
    wanted["ucalls -l p"] = {"python", "php", "perl"}
    wanted["oldtrace alloc -o prof"] = {"profile.html"}
    (tmp_path / "profile.html").touch()
    if shell == "bash":
        command = [tool("bash"), "-c", BASH, OLDTRACE]
        offers = [lab.output(*command, *line.split(" "), cwd=tmp_path) for line in wanted]
    else:
        (tmp_path / "_oldtrace").write_text(lab.run("--generate", "zsh").stdout)
        (tmp_path / "spy").write_text(ZSH_SPY)
        output = lab.output(tool("zsh"), "-f", "-c", ZSH, "zsh", tmp_path, *wanted, cwd=tmp_path)
        offers = output.splitlines()
    assert dict(zip(wanted, (set(offer.split()) for offer in offers))) == wanted


def test_a_name_serves_as_a_pid_while_it_is_unambiguous(lab, tmp_path):
    name = f"w{os.getpid()}-with-a-long-name"
    program = shutil.copy(fixture("cli/work"), tmp_path / name)
    first = lab.start(program)
    tracer = lab.trace("calls", "-p", name, "--func", f"{program}:tick")
    first.go("tick 7")
    result = tracer.stop()
    assert list(result.calls().values()) == [7]
    assert result.stderr.startswith(f"Target: {name[:15]} (pid {first.pid})\n")
    assert f"did you mean {name[:15]}?" in lab.run("gc", "v" + name[1:15], status=1).stderr

    second = lab.start(program)
    error = lab.run("gc", name, status=1).stderr
    assert "2 processes" in error and str(first.pid) in error and str(second.pid) in error


def test_a_link_behaves_as_the_tool_it_is_named_after(lab, tmp_path):
    for name in ("ugc", "ucalls", "funcslower"):
        (tmp_path / name).symlink_to(OLDTRACE)
        assert lab.run("-h", program=tmp_path / name).stdout.startswith(f"Usage: {name} ")
    collector, work = start_collector(lab), start_work(lab)
    ugc = lab.trace("-m", collector.pid, program=tmp_path / "ugc")
    ucalls = lab.trace("-ST", 10, work.pid, program=tmp_path / "ucalls")
    slower = lab.trace("-p", work.pid, function("nap"), program=tmp_path / "funcslower")
    collector.go("4")
    work.go("errand 2")
    assert len(ugc.stop().gc_rows()) == 5
    assert ucalls.stop().calls()["clock_nanosleep"] == 2
    assert len(slower.stop().slow_rows()) == 2


def read_until(terminal, pattern):
    seen = b""
    while not re.search(pattern, seen):
        seen += os.read(terminal, 4096)
    return seen


@pytest.mark.host_only
@pytest.mark.parametrize("command", ["calls", "alloc"])
def test_only_a_terminal_gets_a_status_line(lab, command):
    target = start_work(lab)
    words = [command, "-p", target.pid]
    words += ["--func", "c:malloc"] if command == "calls" else ["-s", 1]
    ours, theirs = pty.openpty()
    tracer = lab.launch(*words, "-d", 60, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    piped = lab.trace(*words, env={"TERM": "xterm"})
    seen = read_until(ours, b"Tracing")
    target.go("allocate 2")
    seen += read_until(ours, rb"\r\x1b\[K\d+\.\d s elapsed, 80 events, 0 lost")
    tracer.stop()
    seen += read_until(ours, b"overhead.*\n")
    os.close(ours)
    screen = [line.rpartition(b"\r\x1b[K")[2] for line in seen.split(b"\r\n")]
    assert not any(b"elapsed" in line for line in screen), "the line was not wiped"
    assert not re.search("elapsed|[\r\x1b]", piped.stop().stderr)


@pytest.mark.host_only
def test_pprof_is_kept_off_a_terminal(lab):
    ours, theirs = pty.openpty()
    target = start_work(lab)
    result = lab.run("alloc", "-p", target.pid, "--format", "pprof", stdout=theirs, status=2)
    os.close(ours)
    os.close(theirs)
    assert "-o FILE.pb.gz" in result.stderr
