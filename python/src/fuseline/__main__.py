import sys

from ._bulk.command import main

if __name__ == "__main__":
    sys.exit(main())
