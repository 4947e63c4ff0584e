"""Picks the method, the model's size and the schedule from the data and the hardware."""
