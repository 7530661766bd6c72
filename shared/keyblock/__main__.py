"""`python -m keyblock`."""

from keyblock.cli import main

main()
