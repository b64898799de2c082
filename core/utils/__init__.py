"""Domain-independent utilities: compilation, threads, processes, hashing, memory, files, progress and text."""
