def merge(old: str, new: str) -> str:
    return new
