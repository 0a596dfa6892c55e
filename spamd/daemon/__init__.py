"""The running service: the supervisor, the workers and the learner."""
