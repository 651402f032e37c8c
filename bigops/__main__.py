"""``python -m bigops`` is the ``bigops`` command."""

from bigops.cli import main

if __name__ == "__main__":
    main(prog_name="bigops")
