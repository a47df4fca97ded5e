"""The largest inputs that are accepted. docs/data.md states them."""

MAX_PIXELS = 250_000_000  # In one image; the largest phone cameras give 200 million.
MAX_FILE_BYTES = 2**30
MAX_TABLE_BYTES = 2**28
MAX_ARCHIVE_BYTES = 64 * 2**30  # Unpacked.
MAX_ARRAY_BYTES = 8 * 2**30  # An .npz, unpacked, or a tf.data.Dataset; each is read into memory whole.
MAX_TASKS = 1000
MAX_CLASSES = 20_000


def unreadable_allowed(files: int) -> int:
    """How many of a set's files may be skipped: 3, or 1% of a larger set."""
    return max(3, files // 100)
