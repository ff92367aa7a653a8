import os

import pytest

from reconvene.adapters.host import open_host
from reconvene.adapters.local.confinement import confined
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File


async def test_no_link_leads_a_confined_agent_out_of_its_work_folder(tmp_path):
    work, outside = tmp_path / "agent/work", tmp_path / "outside"
    (outside / "deep").mkdir(parents=True)
    async with open_host(tmp_path / "agent") as host:
        files = confined(host, work).files
        for name, target in {"file": outside / "f", "folder": outside / "deep", "near": "inside"}.items():
            (work / name).symlink_to(target)
        for path in ("file", "folder/f", "folder/../f", "new/../folder/f"):
            with pytest.raises(ActionError, match="pass --allow-host"):
                await files.write(File(path), b"x", False)
        await files.write(File("near"), b"x", False)
    assert (os.listdir(outside), os.listdir(outside / "deep")) == (["deep"], [])
    assert (work / "inside").read_text() == "x"
