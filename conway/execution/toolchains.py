"""The programs under the owner's home that the sandbox lets in. Their settings and credentials stay outside."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SYSTEM_PATH = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin:/usr/sbin:/sbin"
PROGRAMS = (
    ".pyenv", ".local/share/uv/python", ".local/bin/uv", ".local/bin/uvx", ".nvm/versions", ".cargo/bin",
    ".rustup/toolchains", ".rustup/settings.toml", ".bun/bin",
)  # fmt: skip
SETTINGS = (".nvm/versions/node/*/etc/npmrc", ".pyenv/versions/*/pip.conf")
SYSTEM_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc", "/opt/homebrew/etc/npmrc")
ROOTS = {"PYENV_ROOT": ".pyenv", "RUSTUP_HOME": ".rustup"}


@dataclass(frozen=True)
class Toolchains:
    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    path: str
    variables: dict[str, str]


def find(read: Sequence[Path]) -> Toolchains:
    """Return the usual toolchains and the folders in `sandbox.read`, with the entries of PATH that lead to them."""
    home = os.path.realpath(os.path.expanduser("~"))
    usual = [f"{home}/{name}" for name in PROGRAMS if os.access(f"{home}/{name}", os.F_OK)]
    readable = [*usual, *(os.path.realpath(folder) for folder in read if folder.exists())]
    path = [
        entry
        for entry in os.environ.get("PATH", "").split(":")
        if any(f"{entry}/".startswith(f"{each}/") or each == f"{entry}/uv" for each in readable)
    ]

    def matches(pattern: str) -> list[str]:
        return glob.glob(f"{glob.escape(home)}/{pattern}") if usual else []

    # A service has a short PATH, so these serve where the system has no such program.
    spare = [f"{home}/.local/bin", f"{home}/.cargo/bin", *sorted(matches(".nvm/versions/node/*/bin"))[-1:]]
    settings = [*(found for pattern in SETTINGS for found in matches(pattern)), *SYSTEM_SETTINGS]
    return Toolchains(
        tuple(map(Path, readable)),
        tuple(Path(path) for path in settings if os.path.isfile(path) and not os.path.islink(path)),
        ":".join([*dict.fromkeys(path), SYSTEM_PATH, *(spare if usual else ())]),
        {name: f"{home}/{folder}" for name, folder in ROOTS.items() if os.path.isdir(f"{home}/{folder}")},
    )


def missing_python(workdir: Path, toolchains: Toolchains) -> str | None:
    """Explain a virtual environment whose Python the sandbox cannot see."""
    for link in (workdir / ".venv/bin/python", workdir / "venv/bin/python"):
        target = Path(os.path.realpath(link))
        seen = (workdir, Path("/usr"), Path("/opt/homebrew"), Path("/conway"), *toolchains.readable)
        if link.is_symlink() and not any(map(target.is_relative_to, seen)):
            return (
                f"The Python of {link.parent.parent.name} is outside the sandbox. Make a new environment, or have the "
                "owner add that Python's folder to the setting sandbox.read."
            )
    return None
