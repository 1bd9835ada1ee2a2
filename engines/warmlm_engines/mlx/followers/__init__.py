"""Drafters that read the model's hidden states, as part of the model's own lazy graph."""
