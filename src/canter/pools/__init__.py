"""Long-lived workers that train whole runs: in this process, in others, or on a Ray cluster."""
