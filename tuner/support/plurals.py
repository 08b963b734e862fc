"""Counts with their nouns, in the singular or the plural."""


def counted(count: int, singular: str, plural: str = "") -> str:
    """Return "1 layer" or "3 layers". Give the `plural` where it is more than an added s, as where a verb follows."""
    words = singular if count == 1 else plural or f"{singular}s"
    return f"{count} {words}"
