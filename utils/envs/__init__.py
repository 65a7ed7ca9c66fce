"""What an algorithm sees: the task, its spaces, stepping, scaling and replay."""
