"""`python -m pacjax`."""

from pacjax.cli import run

if __name__ == "__main__":
    run()
