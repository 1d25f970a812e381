"""What the tasks on streams share. It is not itself a task."""
