"""`python -m implicitmotion`, which is also how `torchrun` starts it."""

from implicitmotion.cli import main

main()
