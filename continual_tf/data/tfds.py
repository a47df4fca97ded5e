"""Reader of TensorFlow Datasets. Data that is on disk is opened without a network call."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from continual_tf.data.reader import Extras, Record, file_stamp, record_name
from continual_tf.errors import UserError, listed, note
from continual_tf.startup import load_tensorflow


@functools.cache
def library() -> Any:
    load_tensorflow()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import downloader

    # Otherwise TFDS asks Google Cloud Storage for metadata, and retries for a minute when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    # With its ten retries, a machine that is offline waits over three minutes for the error.
    downloader.MAX_RETRIES = 3
    return tfds


def catalogue() -> list[str]:
    return list(library().list_builders(with_community_datasets=False))


@dataclass
class Tfds:
    name: str  # name[/config][:version]
    data_dir: Path
    splits: Mapping[str, str] | None = None  # Ours to TFDS's; by default, those of the same names.

    def prepared(self) -> Path | None:
        """The folder of the newest prepared version."""
        name, _, version = self.name.partition(":")
        if not re.fullmatch(r"\w+(/\w[\w.-]*)?", name) or not re.fullmatch(r"[\d.*]*", version):
            return None
        root = self.data_dir / name
        found = [info.parent for info in root.glob(f"{version or '*.*.*'}/dataset_info.json")]
        found = found or [info.parent for info in root.glob(f"*/{version or '*.*.*'}/dataset_info.json")]
        found = [folder for folder in found if re.fullmatch(r"[\d.]+", folder.name)]
        if len(configs := sorted({folder.parent.name for folder in found})) > 1:
            raise UserError(f"{name} has several configurations; choose one, such as {name}/{configs[0]}.")
        return max(found, key=lambda folder: [int(n) for n in folder.name.split(".")], default=None)

    @functools.cached_property
    def _folder(self) -> Path:
        if folder := self.prepared():
            return folder
        try:
            builder = library().builder(self.name, data_dir=self.data_dir)
            self._keys(builder)
            note(f"{self.name} is not in {self.data_dir}; TFDS is downloading it.")
            builder.download_and_prepare()
        except UserError:
            raise
        except Exception as error:  # TFDS lets through whatever each data set's own code raises.
            raise UserError(
                f"{self.name} is not in {self.data_dir}, and TFDS could not fetch it "
                f"({type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}). See "
                f"https://www.tensorflow.org/datasets/catalog/{re.split('[/:]', self.name)[0]}. On a connected "
                f"machine, give --seq={self.name} --dry_run, and copy the folder that it fills into {self.data_dir}."
            ) from None
        return Path(builder.data_dir)

    def stamp(self) -> str:
        return " ".join(f"{path} {file_stamp(path)}" for path in sorted(self._folder.iterdir()))

    def _keys(self, builder: Any) -> tuple[str, str | None]:
        """The names of the image feature and of the label feature."""
        kinds, features = library().features, dict(builder.info.features.items())
        images = [key for key, feature in features.items() if isinstance(feature, kinds.Image)]
        labels = [key for key, feature in features.items() if isinstance(feature, kinds.ClassLabel)]
        if not images:
            raise UserError(f"The TFDS data set {self.name} has no images.")
        preferred = ["image", "label", *(builder.info.supervised_keys or ())]
        label = next((key for key in preferred if key in labels), None)
        return next((key for key in preferred if key in images), images[0]), label

    def records(self, extras: Extras) -> Iterator[Record]:
        builder = library().builder_from_directory(self._folder)
        names = list(builder.info.splits)
        splits = self.splits or {name: name for name in names if name in ("train", "validation", "test")}
        if "train" not in splits:
            splits = {"train": names[0]}
        if unused := [name for name in names if name not in splits.values() and not self.splits]:
            extras.notes.append(f"these splits are not used: {listed(unused)}")
        image_key, label_key = self._keys(builder)
        for ours, theirs in splits.items():
            secret = 0
            for index, (image, label) in enumerate(self._rows(builder, theirs, image_key, label_key)):
                secret += label < 0
                if label >= 0:
                    yield record_name(ours, label if label_key else None, index), image
            if secret:
                extras.notes.append(f"{secret:,} images of {theirs} have no label, and are not used")

    def _rows(self, builder: Any, split: str, image_key: str, label_key: str | None) -> Iterator[tuple[bytes, int]]:
        tfds, tf = library(), load_tensorflow()

        def pair(row: Mapping[str, Any]) -> tuple[Any, Any]:
            return row[image_key], row[label_key] if label_key else 0

        options = {"split": split, "decoders": {image_key: tfds.decode.SkipDecoding()}}
        try:
            if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
                yield from map(pair, builder.as_data_source(**options))
                return
            for images, labels in builder.as_dataset(**options).map(pair).batch(1024):
                yield from zip(images.numpy(), labels.numpy(), strict=True)
        except tf.errors.OpError as error:
            raise UserError(f"{self._folder} is damaged; delete it and prepare it again.") from error
