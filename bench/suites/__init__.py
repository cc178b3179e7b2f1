"""One module for each suite. Its cases are the functions in its `CASES`."""
