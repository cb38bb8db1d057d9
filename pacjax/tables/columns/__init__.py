"""Columns to arrays: what each column holds, and the numbers that it becomes."""
