"""`python -m pacjax`."""
