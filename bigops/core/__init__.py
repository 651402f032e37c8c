"""Types, Tables, the immutable graph IR and its interpreter. Imports nothing else of bigops."""
