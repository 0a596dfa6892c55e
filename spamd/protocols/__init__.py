"""The protocols that receive mail. Each only translates for the pipeline."""
