"""The types that all layers share: the learner interface, predictions and configurations."""
