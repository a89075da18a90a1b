"""Writes the NPU's part as an 8-bit TFLite file, for VeriSilicon's delegate to compile on the board.

Acuity has an exporter too. It writes Clip, LayerNorm and others as custom operators, and miscomputes some forms.
"""
