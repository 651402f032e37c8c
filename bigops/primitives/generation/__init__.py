"""Writing tokens one after another, with a cache of keys and values."""
