"""--user gives a command none of oldtrace's own privileges."""

import re

import pytest

from harness import tool
from subject import as_nobody

NEEDED = ("sys_admin", "sys_ptrace", "dac_override", "setuid", "setgid")


@pytest.mark.parametrize("caller", ["root", "nobody"])
def test_the_command_gets_no_capabilities(lab, caller):
    prefix = as_nobody(*NEEDED) if caller == "nobody" else [tool("setpriv"), "--inh-caps=+setuid"]
    command = [tool("cat"), "/proc/self/status"]
    result = lab.run(
        "calls", "--func", "c:read", "--user", "1234:1234", "--", *command, prefix=prefix
    )
    sets = dict(re.findall(r"^Cap(Inh|Prm|Eff|Amb):\t(\w+)$", result.stdout, re.MULTILINE))
    assert sets == dict.fromkeys(["Inh", "Prm", "Eff", "Amb"], "0" * 16)
