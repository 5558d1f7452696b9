"""The real release of Litestream. It needs the network, and no key."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.live
def test_the_release_has_the_files_that_the_installer_expects(tmp_path):
    subprocess.run([Path(__file__).parents[2] / "deploy/install-litestream", tmp_path], check=True)
    assert "0.5." in subprocess.check_output([tmp_path / "litestream", "version"], text=True)
