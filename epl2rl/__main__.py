import sys

from epl2rl.cli import main

if __name__ == "__main__":
    sys.exit(main())
