"""Programs that do one job with a peer library, each in a process of its own."""
