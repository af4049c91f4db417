"""The entry point of `python -m simmer` and `torchrun -m simmer`."""

import sys

from simmer.cli import main

sys.exit(main())
