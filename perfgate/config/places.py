"""Where a config and its baselines are looked for."""

CONFIG_PATHS = ("configs/perfgate.yaml", "perfgate.yaml")
BASELINES_FOLDER = "baselines"


def project_folder(config_path: str) -> str | None:
    """The folder, empty or with its slash, that has this config in a usual place. None for a config of another name."""
    name = next((each for each in CONFIG_PATHS if f"/{config_path}".endswith(f"/{each}")), None)
    return None if name is None else config_path.removesuffix(name)
