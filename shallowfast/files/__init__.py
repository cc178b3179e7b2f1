"""Images on disk: finding and decoding them, and streaming them through a model.

Nothing is imported here, so that a decoding process starts with NumPy and Pillow alone.
"""
