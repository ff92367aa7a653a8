from types import SimpleNamespace

from reconvene.domain.errors import StoreError
from reconvene.reconciler.agent.records import Records


async def test_a_retry_tells_each_new_cause_once(caplog):
    causes, reported = ["disk is full", "disk is full", "disk is read-only"], []

    async def job():
        if causes:
            raise StoreError(causes.pop(0))

    records = Records(None, SimpleNamespace(random=lambda: 1.0), lambda: reported.append(records.trouble))
    await records.retry_on_disk_error(job)
    assert reported == ["disk is full", "disk is read-only", ""]
    assert [message.partition(";")[0] for message in caplog.messages] == reported[:2]
