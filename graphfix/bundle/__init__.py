"""The folder that takes a model from graphfix to the board."""
