"""The agent: one loop, two collectors, and what is done with their reports."""
