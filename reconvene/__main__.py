"""`python -m reconvene` is the `reconvene` command."""

from reconvene.cli import main

if __name__ == "__main__":
    main()
