"""Networks that hash the signs of their last stage and count the codes in blocks."""
