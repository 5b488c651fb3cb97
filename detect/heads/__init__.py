"""One file per detector family: how to recognise it, its input, and its decoding as graph ops."""
