"""What runs on an agent. Needs only NumPy, and Ray where agents are actors."""
