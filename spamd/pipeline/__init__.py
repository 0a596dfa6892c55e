"""From a message and its envelope to a decision: spooling, scoring, actions and recording."""
