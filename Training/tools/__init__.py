"""The code behind the scripts that make the shipped models' training data and score the models."""
