"""Brings a run folder of format 1 to the present format, when it is next written to."""

import io
import os
import re
from dataclasses import replace
from pathlib import Path

from PIL import Image

from continual_tf.atomic import replacing
from continual_tf.data.sources import is_own
from continual_tf.errors import note
from continual_tf.startup import load_tensorflow
from continual_tf.store.results import FORMAT_VERSION
from continual_tf.store.run_folder import RunFolder, Stored


def pictures_show_originals(stored: Stored) -> bool:
    """Format 1 drew the user's test images beside their reconstructions."""
    return stored.format_version == 1 and any(map(is_own, stored.layout.locations))


def upgrade(folder: RunFolder) -> None:
    """The caller holds the lock."""
    stored = folder.read()
    if pictures_show_originals(stored):
        for pattern in ("reconstructions*.png", "interpolations.png", "traversals_task_*.png"):
            for path in folder.figures.glob(pattern):
                path.unlink()
        for path in folder.tensorboard.glob("events.out.tfevents.*"):
            _blank_reconstructions(path)
        if folder.report.exists():
            written = folder.report.stat().st_mtime  # By which its tables are known to be unedited.
            with replacing(folder.report) as partial:
                partial.write_bytes(
                    re.sub(rb'<img alt="(Reconstructions|Latent space): [^>]*>', b"", folder.report.read_bytes())
                )
            os.utime(folder.report, (written, written))
        note(f"Pictures in {folder.path} that showed your own images are removed.")
    if stored.format_version < FORMAT_VERSION:
        folder.store(replace(stored, format_version=FORMAT_VERSION))


def _blank_reconstructions(path: Path) -> None:
    """Each event keeps its length, since checkpoints know the file by its size."""
    tf = load_tensorflow()
    Image.new("L", (1, 1), 255).save(blank := io.BytesIO(), "PNG")
    with replacing(path) as partial, tf.io.TFRecordWriter(str(partial)) as writer:
        for record in tf.data.TFRecordDataset(str(path)).ignore_errors().as_numpy_iterator():
            for value in tf.compat.v1.Event.FromString(record).summary.value:
                for png in value.tensor.string_val[2:] if value.tag == "reconstructions" else ():
                    record = record.replace(png, blank.getvalue().ljust(len(png), b"\0"))
            writer.write(record)
