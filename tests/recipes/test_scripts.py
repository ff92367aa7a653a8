"""The scripts of the built-in recipes, run as an agent runs them, on real tools in a throwaway root."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import reconvene
from reconvene.rehearsal.shell import gaps, with_hooks
from tests.support.programs import require
from tests.support.soak import SOAK
from tests.support.waiting import until

ODD = '-it\'s "a" $(touch oops) *\\ \nname\n'
UNIT = "[Service]\nExecStart=/bin/sleep 600\n[Install]\nWantedBy=default.target\n"
KEYS = ['command="echo \'$HOME\' \\"a\\"" ssh-ed25519 AAAA one', "ssh-ed25519 BBBB -two *"]
CUT = 'read -r n </trial/count; echo $((n - 1)) >/trial/count; [ "$n" != 0 ] || kill -9 0; exit "$1"'
ATTEMPTS = itertools.count()


class Step:
    """One use of a recipe. Variables that are not given are empty."""

    def __init__(self, root, recipe, stack="s", step="a", **env):
        text = (Path(reconvene.__file__).parent / "recipes" / f"{recipe}.yaml").read_text()
        [self.spec] = yaml.safe_load(text)["steps"].values()
        self.scripts = [action["run"] for action in self.spec["do"] if "run" in action]
        self.root = root
        self.env = dict.fromkeys(self.spec["env"], "") | {"SYSTEM": "false", "ENABLED": "true"} | env
        self.env |= {"RECONVENE_AGENT_DIR": "/agent", "RECONVENE_STACK": stack, "RECONVENE_STEP": step}

    def attempt(self, *scripts, is_new=True):
        if is_new:
            self.env["RECONVENE_ATTEMPT"] = f"n{next(ATTEMPTS)}"
        for script in scripts:
            if (done := self.root.run("setsid", "-w", "sh", "-ec", script, env=self.env)).returncode:
                break
        return done

    def do(self, **env):
        self.env |= env
        assert (done := self.attempt(*self.scripts)).returncode == 0, done.stdout
        assert self.holds()
        return self

    def refusal(self):
        done = self.attempt(*self.scripts)
        assert done.returncode != 0
        self.undo()
        return done.stdout

    def undo(self):
        assert (done := self.attempt(self.spec["undo"])).returncode == 0, done.stdout

    def holds(self):
        return self.attempt(self.spec["check"], is_new=False).returncode == 0


def tree(root, folder="/srv/t"):
    listing = root.sh('mkdir -p "$1"; find "$1" -mindepth 1 -printf "%P %y %m %u:%g %l\\0"', folder)
    return sorted(each.removesuffix(" ") for each in listing.split("\0") if each)


def installed(root):
    return root.sh("cd /opt; for each in app lib one two; do [ ! -e $each ] || echo $each; done").split()


def machine(root):
    return tree(root), root.sh(
        """grep -h rv- /etc/passwd /etc/group || true; grep -r "" /srv/t | sort; ls /opt; dpkg --audit
        find /etc/systemd/system -mindepth 1 ! -type d | sort"""
    )


def test_a_folder_is_made_kept_moved_and_removed(root):
    tree(root)
    step = Step(root, "directory", FOLDER=f"/srv/t/a//{ODD}/", MODE="2750", OWNER="daemon:bin").do()
    assert tree(root) == ["a d 755 root:root", f"a/{ODD} d 2750 daemon:bin"]
    for harm in ("chmod 777", "chown root", "chgrp root", "rmdir"):
        root.sh(f'{harm} "/srv/t/a/$1"', ODD)
        assert not step.holds()
        step.do()
    other = Step(root, "directory", "other", FOLDER="/srv/t/a/b").do()
    step.do(FOLDER="/srv/t/c").do(MODE="0700").undo()
    assert tree(root) == ["a d 755 root:root", "a/b d 755 root:root"]
    other.undo()
    assert tree(root) == []
    Step(root, "directory", FOLDER=ODD, MODE="700").do().undo()
    assert tree(root, "/trial") == []


def test_a_folder_that_was_there_or_has_content_stays(root):
    root.sh("mkdir -p /srv/t/old")
    Step(root, "directory", FOLDER="/srv/t/old").do().undo()
    step = Step(root, "directory", FOLDER="/srv/t/new").do()
    root.sh("touch /srv/t/new/theirs")
    step.undo()
    assert [each.split()[0] for each in tree(root)] == ["new", "new/theirs", "old"]
    assert "is not a folder" in Step(root, "directory", FOLDER="/srv/t/new/theirs").refusal()
    assert "octal" in Step(root, "directory", FOLDER="/srv/t/x", MODE="-R").refusal()


def test_a_link_is_switched_moved_and_put_back(root):
    root.sh("mkdir -p /srv/t/dir; ln -s dir /srv/t/old")
    before = tree(root)
    step = Step(root, "link", LINK="/srv/t/old", TARGET="/etc").do().do(TARGET=ODD)
    assert f"old l 777 root:root {ODD}" in tree(root)
    step.do(LINK=f"/srv/t/{ODD}", TARGET="dir")
    assert tree(root) == [f"{ODD} l 777 root:root dir", *before]
    assert "another step" in Step(root, "link", "other", LINK=f"/srv/t/./{ODD}", TARGET="x").refusal()
    assert step.holds()
    root.sh('ln -sfn x "/srv/t/$1"', ODD)
    assert not step.holds()
    step.undo()
    assert "is not a link" in Step(root, "link", LINK="/srv/t/dir", TARGET="x").refusal()
    assert tree(root) == before


def test_an_account_is_made_edited_renamed_and_removed(root):
    root.sh("groupadd rv-a; groupadd rv-b")
    before = machine(root)
    step = Step(
        root, "account", ACCOUNT="rv-ann", HOME_FOLDER="/srv/t/a b", COMMENT="-A 'n' $n", NUMBER="4321"
    )
    step.do(KEYS="\n".join(KEYS), MEMBER_OF="rv-a,rv-b", LOGIN_SHELL="/bin/bash")
    assert root.sh("getent passwd rv-ann | cut -d: -f3,5-") == "4321:-A 'n' $n:/srv/t/a b:/bin/bash\n"
    assert "a b/.ssh/authorized_keys f 600 rv-ann:rv-ann" in tree(root)
    assert root.sh("cat /srv/t/*/.ssh/authorized_keys").splitlines() == KEYS
    for harm in ("gpasswd -d rv-ann rv-a", "usermod -s /bin/sh rv-ann", "rm /srv/t/*/.ssh/*"):
        root.sh(harm)
        assert not step.holds()
        step.do()
    step.do(KEYS=KEYS[1], MEMBER_OF="rv-b")
    assert root.sh("id -Gn rv-ann; cat /srv/t/*/.ssh/*").splitlines() == ["rv-ann rv-b", KEYS[1]]
    step.do(ACCOUNT="rv-bob", HOME_FOLDER="/srv/t/bob", NUMBER="")
    assert "rv-ann" not in str(machine(root))
    step.undo()
    assert machine(root) == before


def test_an_account_that_was_there_and_a_home_that_was_used_stay(root):
    root.sh("mkdir -p /srv/t; groupadd rv-a; groupadd rv-b; useradd -m -d /srv/t/old -G rv-a rv-old")
    root.sh("cd /srv/t/old; mkdir .ssh; umask 077; echo mine >.ssh/authorized_keys; chown -R rv-old: .")
    before = machine(root)
    step = Step(
        root, "account", ACCOUNT="rv-old", KEYS="mine\nnew", MEMBER_OF="rv-a,rv-b", LOGIN_SHELL="/bin/bash"
    )
    step.do().undo()
    Step(root, "account", ACCOUNT="rv-b", HOME_FOLDER="/srv/t/b").do().undo()
    assert "not the name" in Step(root, "account", ACCOUNT="-r").refusal()
    assert "rv-none does not exist" in Step(root, "account", ACCOUNT="rv-x", MEMBER_OF="rv-none").refusal()
    assert machine(root) == before
    step = Step(root, "account", ACCOUNT="rv-new", HOME_FOLDER="/srv/t/new", KEYS="key").do()
    root.sh("echo work >/srv/t/new/thesis")
    step.undo()
    assert (
        root.sh("cat /srv/t/new/thesis; ! grep -r key /srv/t/new/.ssh 2>/dev/null; ! getent passwd rv-new")
        == "work\n"
    )


def test_keys_are_written_with_the_account_s_own_rights(root):
    step = Step(root, "account", ACCOUNT="rv-ann", HOME_FOLDER="/srv/t/ann").do()
    root.sh("mkdir /srv/private; ln -s /srv/private /srv/t/ann/.ssh")
    step.env["KEYS"] = "key"
    assert "Permission denied" in step.refusal()
    assert tree(root, "/srv/private") == []


_RPMS = """
rm /usr/bin/apt-get; mkdir -p /repo /etc/yum.repos.d /etc/dnf/vars; cd /repo
echo 1 >/etc/dnf/vars/releasever
printf '[local]\\nname=local\\nbaseurl=file:///repo\\ngpgcheck=0\\n' >/etc/yum.repos.d/local.repo
{
    printf 'Name: all\\nVersion: 1\\nRelease: 1\\nSummary: a\\nLicense: a\\nBuildArch: noarch\\n%%description\\n'
    printf '%%install\\nmkdir -p %%{buildroot}/opt; cd %%{buildroot}/opt; touch one two lib app\\n'
    for name in one two lib app; do
        printf '%%package -n %s\\nSummary: a\\n' $name
        [ $name != app ] || echo 'Requires: lib'
        printf '%%description -n %s\\n%%files -n %s\\n/opt/%s\\n' $name $name $name
    done
} >all.spec
rpmbuild -bb --define '_rpmdir /repo' --define '__os_install_post %{nil}' all.spec
createrepo_c .
"""
_APK = """#!/bin/sh -e
case "$1 $2" in
    "info -e") test -e "/opt/$3" ;;
    "add --update-cache") shift 2; cd /opt; touch "$@" ;;
    "del "*) rm "/opt/$2" ;;
    *) exit 2 ;;
esac
"""


@pytest.mark.parametrize("manager", ["apt", "dnf", "apk"])
def test_a_package_stays_while_it_is_wanted_or_if_it_was_there(root, manager, request):
    if manager == "apt":
        request.getfixturevalue("apt")
        root.sh("dpkg -i /repo/two.deb")
    elif manager == "dnf":
        for program in ("dnf", "rpmbuild", "createrepo_c"):
            require(program)
        root.sh(_RPMS + "rpm -i noarch/two*")
    else:
        root.write("/usr/bin/apk", _APK)
        root.sh("chmod +x /usr/bin/apk; rm -f /usr/bin/apt-get /usr/bin/dnf; touch /opt/two")
    first = Step(root, "package", PACKAGES="one two lib").do()
    second = Step(root, "package", "other", PACKAGES="one app").do()
    first.undo()
    assert installed(root) == (["app", "one", "two"] if manager == "apk" else ["app", "lib", "one", "two"])
    second.do(PACKAGES="one")
    assert installed(root) == ["one", "two"]
    second.undo()
    assert installed(root) == ["two"]
    assert not second.holds()


def test_only_a_package_s_own_name_is_taken(root, apt):
    for name in ("-y", "one-", "o*", "./one.deb", "one;two"):
        assert "not the name of a package" in Step(root, "package", PACKAGES=name).refusal()
    assert "Unable to locate package on." in Step(root, "package", PACKAGES="on.").refusal()
    assert installed(root) == []


def test_packages_wait_for_each_other_and_for_a_lock_held_elsewhere(root, apt):
    hold = (
        "import fcntl, os, time; fcntl.lockf(f := open('/var/lib/dpkg/lock-frontend', 'w'), fcntl.LOCK_EX)\n"
    )
    hold += "open('held', 'w')\nwhile os.path.exists('held'): time.sleep(0.05)"
    steps = [Step(root, "package", step=name, PACKAGES=name) for name in ("one", "two", "app")]
    with ThreadPoolExecutor(4) as pool:
        try:
            pool.submit(root.run, sys.executable, "-c", hold)
            until(lambda: root.sh("ls") == "held\n")
            results = pool.map(Step.do, steps)
            until(lambda: root.run("grep", "lock", "/agent/recipes/package/.output").returncode == 0)
        finally:
            root.sh("rm -f held")
        list(results)
    assert installed(root) == ["app", "lib", "one", "two"]


@pytest.mark.parametrize("script", ["preinst", "postinst"])
def test_an_interrupted_dpkg_is_finished(root, apt, script):
    root.sh(f"touch cut-{script}; ! dpkg -i /repo/lib.deb")
    assert root.sh("dpkg --audit || true")
    Step(root, "package", PACKAGES="one").do()
    assert (installed(root), root.sh("dpkg --audit")) == (["lib", "one"], "")


def test_a_unit_is_renamed_and_one_that_was_there_is_put_back(root):
    root.start_systemd()
    root.write("/etc/systemd/system/old.service", UNIT)
    root.sh("systemctl start old")
    before = machine(root)
    step = Step(root, "systemd_unit", UNIT="old", CONTENT=f"{UNIT}# {ODD!r}\n").do()
    assert (
        root.sh("systemctl is-enabled old; cat /etc/systemd/system/old.service")
        == f"enabled\n{UNIT}# {ODD!r}\n"
    )
    for harm in ("systemctl disable old", "echo >>/etc/systemd/system/old.service"):
        root.sh(harm)
        assert not step.holds()
        step.do()
    root.sh("systemctl stop old")  # as the agent does with a service that its step no longer has
    step.do(UNIT="new.service")
    assert root.sh("systemctl is-active old; cat /etc/systemd/system/old.service") == f"active\n{UNIT}"
    step.undo()
    assert "not the name" in Step(root, "systemd_unit", UNIT="../x", CONTENT=UNIT).refusal()
    assert "does not exist" in Step(root, "systemd_unit", UNIT="absent").refusal()
    assert machine(root) == before


USES = {
    "directory": {"FOLDER": "/srv/t/a/b", "MODE": "750", "OWNER": "daemon"},
    "link": {"LINK": "/srv/t/old", "TARGET": "new"},
    "account": {
        "ACCOUNT": "rv-ann",
        "HOME_FOLDER": "/srv/t/ann",
        "KEYS": KEYS[0],
        "MEMBER_OF": "users",
        "LOGIN_SHELL": "/bin/bash",
    },
    "package": {"PACKAGES": "one"},
    "systemd_unit": {"UNIT": "app", "CONTENT": UNIT},
}


@pytest.mark.skipif(not SOAK, reason="takes minutes; `make soak` runs it")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("recipe", USES)
def test_after_a_cut_at_any_command_it_can_be_repeated_or_undone(root, apt, recipe):
    root.start_systemd()
    root.sh("mkdir -p /srv/t; ln -s before /srv/t/old")
    root.write("/hook", CUT)
    before, step = machine(root), Step(root, recipe, **USES[recipe])
    after = machine(step.do().root)
    step.undo()
    assert machine(root) == before != after
    make, undo = (
        with_hooks(each, gaps(each), Path("/hook")) for each in (step.scripts[0], step.spec["undo"])
    )

    def is_cut(script, count):
        root.sh(f"echo {count} >count")
        return step.attempt(script).returncode != 0

    for count in itertools.takewhile(lambda count: is_cut(make, count), itertools.count()):
        step.undo()
        assert machine(root) == before, count
        is_cut(make, count)
        assert step.attempt(*step.scripts, is_new=False).returncode == 0, count
        assert machine(root) == after, count
        step.undo()
        assert machine(root) == before, count
    assert count > 10
    for count in itertools.takewhile(lambda count: is_cut(undo, count), itertools.count()):
        step.undo()
        assert machine(root) == before, count
        step.do()
