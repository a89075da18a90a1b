"""What graphfix found, as plain data. Every layer may fill these in, and only `reports` renders them."""
