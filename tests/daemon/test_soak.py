"""A short run of the soak."""

import pytest

from tests.support.soak import soak


@pytest.mark.timeout(400)
def test_nothing_is_lost_repeated_or_falsely_done_under_faults():
    found = soak(50, seed=1)
    assert found["wrong"] == {}
    assert found["states"]["done"] > 25 and found["kills"]["worker"] and found["faults"]
    assert 0 < found["billed_usd"] <= found["charged_usd"]
    assert all(found["states_by_kind"][kind]["done"] for kind in ("send", "recall", "remember", "mcp", "tidy"))
