"""Scripts that are copied into every bundle as they are. They run on Python 3.8, and import nothing of graphfix."""
