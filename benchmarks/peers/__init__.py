"""What pacjax is timed against. These modules need the `bench` extra."""
