"""`perfgate init`: a first config, its schema and a workflow."""
