"""Hugging Face models, from raw text or image files to embeddings, labels or spans."""

from bigops.interop.huggingface.importer import from_path

__all__ = ["from_path"]
