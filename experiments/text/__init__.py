"""Few-shot text classification: meta-training on GLUE, testing on LEOPARD."""
