"""`python -m robust_rag`, which is how `accelerate launch -m` runs the `robust-rag` command."""

from robust_rag.cli import main

if __name__ == "__main__":
    main()
