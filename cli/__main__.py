"""For `python -m lookonce.cli` and `accelerate launch -m lookonce.cli`."""

from lookonce.cli.app import main

main()
