"""Multinomial naive Bayes: fitting, calibration, scoring and serialization."""
