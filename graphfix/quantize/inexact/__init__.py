"""Steps that change the float model a little, to make the 8-bit one better. Each gives new values for constants."""
