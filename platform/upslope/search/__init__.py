"""The loop: propose, rank, try, promote, and at the end a verdict on data that it never saw."""
