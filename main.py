"""Command line for a checkout. An installed copy provides the same program as `mmc`."""

import sys

from mmc_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
