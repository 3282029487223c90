"""One module per suite, found by its file name. See ../README.md for what a module holds."""
