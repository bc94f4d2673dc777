"""`python -m crashline`."""

from crashline.cli import main

main()
