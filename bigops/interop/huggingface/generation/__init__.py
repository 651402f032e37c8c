"""Models that write text: encoder-decoders such as T5, and decoders such as GPT-2 and Llama."""

from bigops.interop.huggingface.generation.importer import build_graph, covers

__all__ = ["build_graph", "covers"]
