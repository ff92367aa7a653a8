import os
import pwd
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import psutil
import pytest

from reconvene.adapters.host import open_host, processes, stop_everything, wrapper
from reconvene.domain.errors import ActionError, InputError
from reconvene.domain.limits import MIB, OUTPUTS_BYTES
from reconvene.domain.spec import Service
from reconvene.reconciler.ports import Context, Exit
from tests.support.waiting import until_async

PLAIN = Context({})
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
AGENT = """
import anyio, os, sys
from reconvene.adapters.host import open_host
from reconvene.reconciler.ports import Context

async def main():
    async with open_host(sys.argv[1]) as host:
        if sys.argv[3] == "before the spawn":
            os.posix_spawn = lambda *args, **options: os.kill(os.getpid(), 9)
        await host.scripts.start("run", sys.argv[2], Context({}))
        os.kill(os.getpid(), 9)

anyio.run(main)
"""


def start_in_an_agent_that_dies(folder, script, when="after the spawn"):
    assert subprocess.run([sys.executable, "-c", AGENT, folder, script, when]).returncode == -signal.SIGKILL


async def run(host, script, context=PLAIN):
    await host.scripts.start("run", script, context)
    return await host.scripts.wait("run"), (await host.scripts.tail("run", 4096))[1]


async def pids(path, count):
    await until_async(lambda: path.exists() and len(path.read_text().split()) == count)
    return [int(word) for word in path.read_text().split()]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        ("", 0, b""),
        ("echo out; echo err >&2; echo dev >/dev/stderr; exit 3", 3, b"out\nerr\ndev\n"),
        ("false\necho unreached", 1, b""),
        ("#!/bin/sh\nfalse\necho reached", 0, b"reached\n"),
        (f"#!{sys.executable} -I\r\nprint(6 * 7)\r\n", 0, b"42\n"),
        ("cat; printf '\\377\\000x'", 0, b"\xff\0x"),
        ("kill -9 $$", 137, b""),
        ("yes | head -n 1", 0, b"y\n"),
        ("ls /proc/self/fd", 0, b"0\n1\n2\n3\n"),
    ],
)
async def test_a_script_gives_its_code_and_its_output(host, script, code, printed):
    assert await run(host, script) == (Exit(code), printed)


async def test_a_missing_interpreter_is_named(host):
    ended, printed = await run(host, "#!/no/such/shell\n")
    assert ended.code == 127
    assert b"/no/such/shell" in printed


async def test_values_reach_the_script_as_text_and_never_the_disk_or_a_command_line(
    folder, work, monkeypatch
):
    monkeypatch.setenv("RECONVENE_STORE", "private")
    monkeypatch.setenv("INHERITED", "yes")
    env = {"SECRET": "hunter2 '$(id)'\n*", "code": "kept", "PATH": "/nowhere"}
    script = 'printf "%s|" "$SECRET" "$code" "$INHERITED" "${RECONVENE_STORE-}" "$PWD"'
    async with open_host(folder) as host:
        await host.scripts.start("held", f"echo $$ $PPID > pids; {AWAIT_GO}", Context({"SECRET": "hunter2"}))
        for pid in await pids(work / "pids", 2):
            assert "hunter2" not in " ".join(psutil.Process(pid).cmdline())
        assert not any(b"hunter2" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
        expected = f"{env['SECRET']}|kept|yes||{work}|".encode()
        assert await run(host, script, Context(env, sync=False)) == (Exit(0), expected)


async def test_text_that_cannot_be_an_environment_is_refused_and_leaves_nothing(host):
    for env in ({"A": "nul\0"}, {"A=B": "x"}, {"A": "x" * 4 * MIB}):
        with pytest.raises(ActionError, match="cannot start"):
            await host.scripts.start("run", "true", Context(env))
        assert await host.scripts.runs() == []


async def test_outputs_are_returned_up_to_one_byte_past_the_limit(host):
    assert (await run(host, 'echo a=b >> "$RECONVENE_OUTPUTS"'))[0] == Exit(0, b"a=b\n")
    ended, _ = await run(host, 'head -c 999999 /dev/zero > "$RECONVENE_OUTPUTS"')
    assert len(ended.outputs) == OUTPUTS_BYTES + 1
    assert (await run(host, 'rm "$RECONVENE_OUTPUTS"; mkfifo "$RECONVENE_OUTPUTS"'))[0] == Exit(0)


async def test_huge_output_is_counted_whole_and_kept_bounded(host, folder):
    await run(host, "head -c 50000000 /dev/zero; echo end")
    assert await host.scripts.tail("run", 5) == (50_000_004, b"\0end\n")
    assert sum(path.stat().st_size for path in folder.rglob("output.*")) <= 10 * MIB
    await host.scripts.forget("run")
    assert await host.scripts.runs() == []
    assert await host.scripts.tail("run", 5) == (0, b"")


async def test_endless_output_stays_bounded_without_an_agent(folder):
    start_in_an_agent_that_dies(folder, "yes")
    await until_async(lambda: any(int(p.suffix[1:]) > 30 * MIB for p in folder.glob("scripts/run/output.*")))
    await stop_everything(folder)
    assert sum(path.stat().st_size for path in folder.rglob("output.*")) <= 10 * MIB


async def test_output_can_be_read_while_the_script_runs(host):
    await host.scripts.start("run", f"printf 'no newline'; {AWAIT_GO}", PLAIN)

    async def shown():
        return await host.scripts.tail("run", 7) == (10, b"newline")

    await until_async(shown)


async def test_a_script_is_done_at_exit_and_its_background_child_may_go_on_printing(host, work):
    child = f"({AWAIT_GO}; head -c 9000000 /dev/zero && touch survived) &"
    assert await run(host, f"{child} echo done") == (Exit(0), b"done\n")
    await host.scripts.forget("run")
    (work / "go").touch()
    await until_async((work / "survived").exists)
    assert await host.scripts.runs() == []


async def test_stop_ends_children_in_other_sessions_and_those_that_ignore_sigterm(host, work):
    script = """
        trap 'echo cleaned up; exit 1' TERM
        (setsid sleep 600 & echo $! >> pids)
        (env -i sleep 600 & echo $! >> pids)
        setsid env -i sleep 600 & echo $! >> pids
        sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
        echo $$ >> pids
        wait
    """
    await host.scripts.start("bystander", "exec sleep 600", PLAIN)
    await host.scripts.start("run", script, PLAIN)
    family = await pids(work / "pids", 5)
    await host.scripts.stop("run")
    assert not any(map(alive, family))
    assert await host.scripts.wait("run") is None
    assert b"cleaned up" in (await host.scripts.tail("run", 100))[1]
    with pytest.raises(ActionError, match="has not ended"):
        await host.scripts.start("bystander", "true", PLAIN)


async def test_a_script_can_be_stopped_the_moment_it_has_started(host):
    for _ in range(10):
        await host.scripts.start("run", "sleep 600", PLAIN)
        await host.scripts.stop("run")
        assert await host.scripts.wait("run") is None


async def test_a_script_costs_one_spawn_and_has_its_own_session(host, monkeypatch):
    def spawn(program, *arguments, **options):
        pid = real(program, *arguments, **options)
        programs.append(program)
        return pid

    real, programs = os.posix_spawn, []
    monkeypatch.setattr(os, "posix_spawn", spawn)
    ended, printed = await run(host, "echo $PPID $(cut -d' ' -f6 /proc/$$/stat)")
    wrapper, session = printed.split()
    assert (ended, session) == (Exit(0), wrapper)
    try:
        os.waitpid(real("/bin/sh", ["sh", "-c", ":"], {}, setsid=True), 0)
    except NotImplementedError:
        assert [os.path.basename(each) for each in programs] == ["setsid"]
    else:
        assert programs == ["/bin/sh"]


async def test_a_script_has_its_own_session_on_a_python_without_the_optional_calls(host, monkeypatch):
    def spawn(*arguments, setsid=False, **options):
        if setsid:
            raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
        return real(*arguments, **options)

    real = os.posix_spawn
    monkeypatch.setattr(os, "posix_spawn", spawn)
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    ended, printed = await run(host, "echo $PPID $(cut -d' ' -f6 /proc/$$/stat)")
    wrapper, session = printed.split()
    assert (ended, session) == (Exit(0), wrapper)


async def test_the_next_agent_takes_the_result_of_a_running_script(folder, work):
    start_in_an_agent_that_dies(folder, f"echo once; {AWAIT_GO}; exit 7")
    async with open_host(folder) as host:
        assert await host.scripts.find("run") == "present"
        with anyio.move_on_after(0.05) as waiting:
            await host.scripts.wait("run")
        assert waiting.cancelled_caught
        (work / "go").touch()
        assert await host.scripts.wait("run") == Exit(7)
    async with open_host(folder) as host:
        assert await host.scripts.wait("run") == Exit(7)
        assert await host.scripts.tail("run", 100) == (5, b"once\n")


async def test_a_script_that_was_prepared_and_never_spawned_is_absent(folder):
    start_in_an_agent_that_dies(folder, "true", "before the spawn")
    async with open_host(folder) as host:
        assert await host.scripts.runs() == ["run"]
        assert await host.scripts.find("run") == "absent"
        assert await run(host, "echo now") == (Exit(0), b"now\n")


async def test_a_script_whose_wrapper_was_killed_is_not_gone_until_it_ends(host, work):
    await host.scripts.start("run", f"exec 5>other; echo $PPID > pids; {AWAIT_GO}; touch finished", PLAIN)
    os.kill(*await pids(work / "pids", 1), signal.SIGKILL)
    with anyio.move_on_after(0.2) as waiting:
        await host.scripts.wait("run")
    assert waiting.cancelled_caught
    with pytest.raises(ActionError, match="has not ended"):
        await host.scripts.start("run", "true", PLAIN)
    (work / "go").touch()
    assert await host.scripts.wait("run") is None
    assert (work / "finished").exists()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut down"])
async def test_a_script_ended_together_with_its_wrapper_has_no_exit(host, work, how):
    await host.scripts.start("run", "echo $PPID > pids; sleep 600", PLAIN)
    os.killpg(*await pids(work / "pids", 1), how)
    assert await host.scripts.wait("run") is None
    assert await host.scripts.find("run") == "present"


@pytest.mark.parametrize("difference", ["boot", "start time"])
async def test_a_stranger_with_the_recorded_pid_is_neither_awaited_nor_stopped(host, folder, difference):
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            with open(f"/proc/{stranger.pid}/stat") as file:
                fields = file.read().split()
            boot = "earlier" if difference == "boot" else host.machine.boot_id()
            fields[21] = str(processes.look_up(stranger.pid).started - (difference == "start time"))
            (folder / "scripts/run").mkdir()
            (folder / "scripts/run/record").write_text(f"boot {boot}\nmark m\nbegan {' '.join(fields)}\n")
            assert await host.scripts.wait("run") is None
            await host.scripts.stop("run")
            assert stranger.poll() is None
        finally:
            stranger.kill()


async def test_the_disks_are_flushed_after_the_script_and_before_its_exit_is_recorded(folder, work, stand_in):
    stand_in("sync", 'cat "$AT/work/effect" "$AT/scripts/run/record" > "$AT/work/at-flush"')
    async with open_host(folder) as host:
        await run(host, "echo written > effect", Context({"AT": str(folder)}))
        assert not (work / "at-flush").exists()
        context = Context({"AT": str(folder), "PATH": "/nowhere"}, sync=True)
        assert (await run(host, "echo again > effect", context))[0] == Exit(0)
    lines = (work / "at-flush").read_text().splitlines()
    assert lines[0] == "again"
    assert not any(line.startswith("exit") for line in lines)


async def test_a_script_runs_as_another_user_who_cannot_read_what_is_private(as_root, host, work):
    script = """
        echo "$(id -un) $(id -G) $HOME" > /dev/stdout
        touch mine
        [ ! -r ../scripts/run/record ] && [ ! -r ../scripts ] && [ -w ../signals ] || exit 9
        cd /; echo a=b >> "$RECONVENE_OUTPUTS"
    """
    ended, printed = await run(host, script, Context({}, user="nobody"))
    expected = subprocess.check_output("echo nobody $(id -G nobody) ~nobody", shell=True)
    assert (ended, printed) == (Exit(0, b"a=b\n"), expected)
    assert (work / "mine").owner() == "nobody"
    assert work.stat().st_mode & 0o007 == 0
    assert (work.parent / "scripts/run/output.0").stat().st_mode & 0o077 == 0


async def test_an_unknown_user_is_named(host):
    with pytest.raises(ActionError, match="no user 'no-such-account'"):
        await host.scripts.start("run", "true", Context({}, user="no-such-account"))


async def test_a_script_that_removes_the_work_folder_does_not_break_the_next(host, work):
    await run(host, "cd ..; rmdir work")
    assert await run(host, "pwd") == (Exit(0), f"{work}\n".encode())


async def test_runs_leave_no_descriptors_or_zombies_behind(host):
    await run(host, "true")
    me = psutil.Process()
    before = me.num_fds(), set(me.children())
    for script in ("true", "echo x") * 10:
        await run(host, script)
        await host.scripts.forget("run")
    assert me.num_fds() <= before[0]
    assert set(me.children()) <= before[1]


async def test_a_second_agent_on_one_folder_is_refused(host, folder, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.host.opening.PREDECESSOR_SECONDS", 0.1)
    with pytest.raises(InputError, match="another agent is running"):
        async with open_host(folder):
            pass


@pytest.mark.parametrize("kill", [False, True])
async def test_stop_everything_ends_scripts_and_services(folder, work, kill):
    async with open_host(folder) as host:
        await host.scripts.start("run", "echo $$ >> pids; sleep 600", PLAIN)
        polite = "trap 'touch warned; exit' TERM; echo $$ >> pids; sleep 600 & wait"
        await host.services.start(Service("app", polite), PLAIN)
        started = await pids(work / "pids", 2)
    assert all(map(alive, started))
    await stop_everything(folder, kill=kill)
    assert not any(map(alive, started))
    assert (work / "warned").exists() != kill


async def test_a_script_is_told_where_its_agent_is(host, folder):
    assert await run(host, 'printf %s "$RECONVENE_AGENT_DIR"') == (Exit(0), os.fsencode(folder))


async def test_a_script_has_the_usual_environment_though_its_agent_has_not(folder, monkeypatch):
    for name in ("HOME", "USER", "LOGNAME", "SHELL"):
        monkeypatch.delenv(name, raising=False)
    me = pwd.getpwuid(os.geteuid())
    async with open_host(folder) as host:
        _, printed = await run(host, "printenv HOME USER LOGNAME SHELL")
    assert printed.decode().split() == [me.pw_dir, me.pw_name, me.pw_name, me.pw_shell]


async def test_another_user_needs_no_setpriv_and_inherits_nothing_of_pythons(as_root, host, stand_in):
    stand_in("setpriv", "echo unrecognized option; exit 1")
    script = 'id -un; echo "[$LC_CTYPE]"; yes | head -n 1'
    context = Context({"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}, user="nobody")
    assert await run(host, script, context) == (Exit(0), b"nobody\n[]\ny\n")


async def test_a_stop_ends_a_wrapper_that_froze_before_its_command_began(host, work, monkeypatch):
    monkeypatch.setattr(wrapper, "_WRAPPER", "kill -STOP $$\n" + wrapper._WRAPPER)
    await host.scripts.start("run", "touch ran", PLAIN)
    with anyio.fail_after(60):
        await host.scripts.stop("run")
    assert await host.scripts.find("run") == "absent"
    assert not (work / "ran").exists()
