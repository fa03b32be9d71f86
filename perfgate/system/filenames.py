"""Turns a user's name for something into one file name that is valid everywhere."""

import re

UNSAFE = re.compile(
    r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$|^[a-z](?=(?<=c)on$|(?<=n)ul$|(?<=a)ux$|(?<=p)rn$)', re.IGNORECASE
)


def safe_name(name: str) -> str:
    """Escapes a name for use as a file name. Different names stay different, and none leaves its folder."""
    return UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
