"""The settings, from the config file and the flags."""
