"""How files are written and read: atomically, by versioned format, and within limits."""
