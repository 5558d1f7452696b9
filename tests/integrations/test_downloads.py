"""A file from a chat must reach the task as it was sent."""

import pytest

from conway.errors import Transient
from conway.integrations import chat
from tests.support.standins.server import Response


@pytest.mark.parametrize(
    ("replies", "size"),
    [([b"whole"], 5), ([b"whole"], None), ([b"<\xff", b"whole"], 5), ([b"whole", b"whole"], 999)],
    ids=["right", "no size", "garbled once", "wrong size stated"],
)
def test_a_download_is_repeated_only_if_its_size_is_in_doubt(serve, replies, size):
    left = list(replies)
    assert chat.download("Chat", serve(lambda request: Response(left.pop(0))).url, 5, size) == b"whole" and not left


def test_a_file_that_stays_garbled_is_not_taken(serve):
    left = [b"wh", b"who"]
    with pytest.raises(Transient, match="damaged"):
        chat.download("Chat", serve(lambda request: Response(left.pop(0))).url, 5, 5)
