"""Users' tables: reading them, models fitted to them, and writing predictions."""
