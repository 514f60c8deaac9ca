"""The shipped recipes, as a package so that an installed voxtrain finds them by name."""
