"""Hooks go between commands, and change nothing that a script does."""

import subprocess

import pytest

from reconvene.adapters.host.runs import interpreter
from reconvene.rehearsal.shell import gaps, with_hooks

SHELLS = ["", "#!/bin/sh\n", "#!/bin/bash\n", "#!/usr/bin/env bash\n", "#!/bin/busybox sh\n"]

PORTABLE = r"""echo 'a; b' "c && d" e\;f # g; h &&
false || echo "status $?"
false && echo never
echo "status $?"
twice() {
  echo "$1"; return 3
}
twice x || echo "returned $?"
for i in 1 2
do echo "$i $#"; done
cat <<EOF &&
one; two && $(echo three; echo four)
EOF
  echo joined
false <<'EOF' &&
text
EOF
  echo never
echo piped |
  # a comment;
  tr a-z A-Z
echo long \
  line
case x in
  y) echo no ;;
  x) echo yes; echo again ;;
esac
if ! true; then echo no; else echo "$((1 && 0 || 1))"; fi
printf '1\n2\n' | while read -r n; do echo "read $n"; done
both=$( { echo out; echo err >&2; } 2>&1 ); echo "$both `echo a; echo b`"
trap 'echo bye; echo "$?"' EXIT
sleep 0 & wait $!
(exit 4)
echo "past $?"
"""

BASH = r"""#!/bin/bash
set -Eeuo pipefail
trap 'echo "error at $LINENO"' ERR
list=(a
  b)
[[ -n a && -z "" || a =~ b||c ]] && echo "${list[@]}"
for ((i = 0; i < 2 && 1; i++)); do echo "$i"; done
false | true || echo "${PIPESTATUS[0]}"
: last; echo "$_"
tidy() { trap 'echo returned' RETURN; echo one; echo two; }
tidy
export -f tidy; bash -c tidy
false
echo never
"""


def run(script, text, folder):
    (folder / "script").write_text(text)
    done = subprocess.run([*interpreter(script), "script"], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("script", [*(shell + PORTABLE for shell in SHELLS), BASH], ids=[*SHELLS, "bashisms"])
def test_a_script_does_the_same_with_hooks(script, tmp_path):
    (hook := tmp_path / "the hook").write_text(f'echo "$2" >>{tmp_path}/passed; exit "$1"')
    assert run(script, with_hooks(script, gaps(script), hook), tmp_path) == run(script, script, tmp_path)
    assert len((tmp_path / "passed").read_text().split()) > 10


@pytest.mark.parametrize("shell", SHELLS)
def test_a_gap_names_the_line_on_which_its_command_begins(shell):
    script = "a; b && c\n\n# d; e\ncat <<EOF\nf; g\nEOF\nh 'i;\nj' \\\n  k\nl\n"
    found = [(gap.line - bool(shell), gap.operator, gap.text) for gap in gaps(shell + script)]
    first = [(1, operator, "a; b && c") for operator in (";", "&&", ";")]
    assert found == [*first, (4, ";", "cat <<EOF"), (7, ";", "h 'i;"), (10, ";", "l")]


@pytest.mark.parametrize("script", ["#!/usr/bin/env python3\na = 1; b = 2\n", "echo a; fi", "#!/no/sh\na; b"])
def test_what_no_shell_can_check_has_no_gaps(script):
    assert gaps(script) is None
