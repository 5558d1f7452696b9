import pytest

from tests.support.mcp_servers import close_connections


@pytest.fixture
def rt(open_runtime):
    yield open_runtime()
    close_connections()
