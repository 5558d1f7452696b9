"""What Conway learns from its journal: search, recall, pinned routines, and forgetting."""
