"""The sentences of a referring dataset, and the objects that each describes."""

from typing import Any, NamedTuple

from mmc_jax.errors import InputError, format_names


class Expression(NamedTuple):
    name: str  # Its id within its video.
    text: str
    object_ids: list[int]  # Empty if it has no target, or if the split has no masks.
    text_set: int | None = None  # Ref-DAVIS17 describes each object in four sets.


class DescribedVideo(NamedTuple):
    video_index: int  # In the dataset's catalog.
    name: str
    expressions: list[Expression]


class Split(NamedTuple):
    name: str
    has_masks: bool
    videos: list[DescribedVideo]

    @property
    def expression_count(self) -> int:
        return sum(len(video.expressions) for video in self.videos)


def select_split(metadata: dict[str, Any], name: str, setting: str) -> Split:
    """`metadata` is that of a prepared dataset, and `setting` the key that holds `name`."""
    splits = metadata["splits"]
    if name not in splits:
        raise InputError(
            f"{setting} is {name!r}, but the prepared {metadata['release']} has only the splits "
            f"{format_names(splits)}. Use one of them, or prepare a source that has it."
        )
    _, has_masks, videos = splits[name]
    return Split(
        name, has_masks, [DescribedVideo(i, x, [Expression(*e) for e in es]) for i, x, es in videos]
    )
