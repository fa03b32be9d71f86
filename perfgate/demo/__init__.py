"""Small generated models, and the gate shown on one of them."""
