"""The `upslope` command."""

import sys

from upslope_evidence.errors import UpslopeError


def main() -> None:
    from upslope.cli.commands import app

    try:
        app(prog_name="upslope")
    except UpslopeError as error:
        from upslope.cli.output import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
