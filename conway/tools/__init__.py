"""What the model can do, and the guards around it."""
