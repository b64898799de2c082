"""The entry point of `python -m dimlens.cli`."""

import sys

from dimlens.cli import main

if __name__ == "__main__":
    sys.exit(main())
