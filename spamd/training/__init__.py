"""From the stored samples to the served model: fitting, validation and publishing."""
