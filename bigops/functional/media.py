"""Raw text and images."""

__all__: list[str] = []
