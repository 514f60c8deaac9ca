"""`python -m voxtrain` is the `voxtrain` command, for a clone that has not been installed."""

from voxtrain.cli import main

main()
