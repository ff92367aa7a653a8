import pytest

from tests.support.namespaces import ThrowawayRoot
from tests.support.programs import require

_REPOSITORY = """
mkdir -p /repo /etc/apt/apt.conf.d /etc/apt/preferences.d /var/lib/dpkg/info /var/lib/dpkg/updates
touch /var/lib/dpkg/status
echo 'deb [trusted=yes] file:/repo ./' >/etc/apt/sources.list
cd /repo
for each; do
    name=${each%%:*}
    mkdir -p $name/DEBIAN $name/opt
    echo $name >$name/opt/$name
    printf 'Package: %s\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: a\\nDepends: %s\\n' \\
        $name "${each#*:}" | grep -vx 'Depends: ' >$name/DEBIAN/control
    for script in preinst postinst; do
        printf '#!/bin/sh\\n! rm /trial/cut-%s 2>/dev/null || kill -9 $PPID\\n' $script >$name/DEBIAN/$script
        chmod 755 $name/DEBIAN/$script
    done
    dpkg-deb -Znone --build $name $name.deb
    cat $name/DEBIAN/control >>Packages
    printf 'Filename: ./%s\\nSize: %s\\nSHA256: %.64s\\n\\n' \\
        $name.deb $(wc -c <$name.deb) "$(sha256sum $name.deb)" >>Packages
done
"""


@pytest.fixture
def root(tmp_path):
    with ThrowawayRoot(tmp_path) as made:
        yield made


@pytest.fixture
def apt(root):
    """A repository in which `app` needs `lib`. A file /trial/cut-preinst or cut-postinst kills dpkg there, once."""
    require("apt-get")
    root.sh(_REPOSITORY, "one:", "two:", "lib:", "app:lib", "busybox:", "rsync:")
