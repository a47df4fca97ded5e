"""TensorBoard's event files, kept in step with the checkpoints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from continual_tf.settings.declare import spelt


class Board:
    SUMMARIES = ("mean", "forgetting", "average_incremental")  # Of the headline metric, for the HParams tab.

    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        """Cuts the files back to `sizes`, dropping what was logged after the checkpoint."""
        self.folder = folder
        for path in self._files():
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                with path.open("r+b") as file:
                    file.truncate(sizes[path.name])
        self._writer = tf.summary.create_file_writer(str(folder), max_queue=1000, flush_millis=5000)

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        with self._writer.as_default(step):
            for tag, value in values.items():
                tf.summary.scalar(tag, value)

    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None:
        with self._writer.as_default(step):
            tf.summary.image(tag, pixels[None])

    def settings(self, settings: Mapping[str, object], metric: str) -> None:
        from tensorboard.plugins.hparams import api as hparams

        with self._writer.as_default(0):
            # With no list of them in any run, the tab shows every setting, and every scalar as a metric.
            shown = {
                name: value if isinstance(value, int | float) else spelt(value) for name, value in settings.items()
            }
            hparams.hparams(shown | {"metric": metric}, str(self.folder.parent), start_time_secs=0)
            # Indented, so that Markdown shows names as they are.
            tf.summary.text("settings", "\n".join(f"    {name} = {value!r}" for name, value in settings.items()))

    def sizes(self) -> dict[str, int]:
        self._writer.flush()
        return {path.name: path.stat().st_size for path in self._files()}

    def close(self) -> None:
        self._writer.close()

    def _files(self) -> list[Path]:
        return list(self.folder.glob("events.out.tfevents.*.v2"))
