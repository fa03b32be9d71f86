"""TFLite, through the user's own C library."""
