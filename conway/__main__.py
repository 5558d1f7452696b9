"""The entry point of the `conway` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from conway import head_start

        head_start.send(sys.argv[1:])
    from conway import cli

    cli.main()


if __name__ == "__main__":
    main()
