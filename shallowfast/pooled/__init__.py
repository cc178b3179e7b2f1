"""Networks that code every patch against many filters and pool the codes."""
