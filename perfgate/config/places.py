"""Where a config is looked for."""

CONFIG_PATHS = ("configs/perfgate.yaml", "perfgate.yaml")
