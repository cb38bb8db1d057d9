"""The model of a table: fitting it, predicting, and judging and explaining it."""
