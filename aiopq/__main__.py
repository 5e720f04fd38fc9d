"""`python -m aiopq`."""

from aiopq.cli import main

if __name__ == "__main__":
    main()
