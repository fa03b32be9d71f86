"""How a message names a setting: by its config key, or by its flag where there is no config."""

FLAGS = {"dims": "--dim", "sample": "--sample", "time_limit": "--time-limit", "noise": "--noise"}


def setting(key: str, has_config: bool) -> str:
    return f"`{key}`" if has_config else FLAGS.get(key) or f"`{key}` in a config"
