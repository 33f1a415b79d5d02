"""Replay buffers, as pytrees that are updated in place inside compiled programs."""
