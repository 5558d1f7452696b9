"""A real pair with a witness and a backup on a real S3 server. `python -m bench.faults` strikes it at random."""

import json

import pytest

from conway.replication import backup
from conway.replication.drill.nodes import CONWAY
from tests.support import trio as faults
from tests.support.pair import Pair

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def trio(pairs):
    stack = pairs[0]
    trio = Pair(stack, with_bucket=True)
    faults.is_witnessed(trio)
    yield trio
    logs = [node.log.read_text() for node in (trio.primary, trio.standby)]
    print(*(line for log in logs for line in log.splitlines() if "[task" not in line), sep="\n")
    stack.close()
    assert not any("Traceback" in log for log in logs)


def test_work_goes_on_without_the_standby_or_the_link_and_the_backup_is_checked(trio):
    for fault in (faults.lose_the_standby, faults.cut_the_link):
        faults.survive(trio, fault)
    tally = trio.load.tally()
    assert (tally["lost"], tally["repeated"]) == (0, 0)
    journal = trio.load.runtime(trio.primary).journal
    trio.wait(lambda: journal.get(backup.CHECKED), "the backup's check")
    found = json.loads(trio.primary.run(*CONWAY, "status", "--json"))
    assert [found["health"][part] for part in ("backup", "backup check", "witness")] == [None] * 3
