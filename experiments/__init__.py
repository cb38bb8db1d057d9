"""Studies that reproduce and extend the papers. They use only the public API."""
