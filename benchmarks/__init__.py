"""Speed and memory measurements. They use only the public API, and are not installed."""
