"""Training and fine-tuning of the networks, for the shipped models and for users' own."""
