"""Strings and bytes: editing, splitting, tokenizing and hashing."""
