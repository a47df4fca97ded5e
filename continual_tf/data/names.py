"""What the names of folders, files and classes mean."""

import re
import unicodedata

TRAIN, VALIDATION, TEST = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
# Words that say that a folder holds images, and not which.
PLAIN_WORDS = frozenset(
    [
        "image",
        "images",
        "img",
        "imgs",
        "jpg",
        "jpeg",
        "png",
        "photos",
        "pictures",
        "data",
        "dataset",
        "set",
        "final",
        "all",
    ]
)


def text(name: str) -> str:
    """One spelling of accents, whichever system wrote the name."""
    return name if name.isascii() else unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def words(name: str) -> list[str]:
    """Final_Test is Final and Test; trainA is train and A."""
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)


def split_named(name: str) -> tuple[int, str] | None:
    """The split in a name such as training_set, test2017 or trainA, and what else the name says."""
    found = [word for word in words(name) if word.lower() in SPLIT_WORDS]
    rest = [word for word in words(name) if word.lower() not in PLAIN_WORDS and word not in found]
    return (SPLIT_WORDS[found[0].lower()], "_".join(word for word in rest if not word.isdecimal())) if found else None


def is_plain(name: str) -> bool:
    return {word.lower() for word in words(name) or [name]} <= PLAIN_WORDS


def class_key(name: str) -> str:
    """Names with one key are one class: Cat and cat, or 007 and 7. Single letters keep their case."""
    name = " ".join(name.split())
    return (name.lstrip("0") or "0") if name.isdecimal() else name.casefold() if len(name) > 1 else name


def class_order(name: str) -> tuple[bool, int, str]:
    """Numbers by value, then words."""
    return (not name.isdecimal(), int(name) if name.isdecimal() else 0, name)


def file_number(name: str) -> int:
    stem = name.partition(".")[0]
    return int(stem) if stem.isdecimal() and len(stem) < 18 else -1
