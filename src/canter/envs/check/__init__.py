"""What `canter check` finds out about an env."""
