"""`python -m pacjax`."""

import sys

from pacjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
