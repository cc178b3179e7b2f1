"""The same work done with other libraries, for the suites to compare with."""
