"""Codecs: each message as bytes, and as the value that the cores exchange."""
