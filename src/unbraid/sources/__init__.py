"""Readers: files and in-memory containers to blocks of labelled rows."""
