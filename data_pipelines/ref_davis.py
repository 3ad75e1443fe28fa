"""Reading Ref-DAVIS17 as it is distributed: DAVIS 2017 and four files of sentences."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from mmc_jax.data_pipelines.annotations import Annotations, find_first_file
from mmc_jax.data_pipelines.described_videos import (
    ObjectVideo,
    SourceSplit,
    check_name,
    create_annotations,
    hash_files,
)
from mmc_jax.errors import InputError
from mmc_jax.files import report_malformed_file
from mmc_jax.media.images import list_images
from mmc_jax.tasks.expressions import Expression

TEXT_FILENAMES = [f"Davis17_annot{n}{kind}.txt" for n in (1, 2) for kind in ("", "_full_video")]
MISSPELLED_VIDEOS = {
    "clasic-car": "classic-car",
    "dog-scale": "dogs-scale",
    "motor-bike": "motorbike",
}
SPLIT_FILENAMES = {"train": "train.txt", "valid": "val.txt"}
ARCHIVE = "DAVIS-2017-Unsupervised-trainval-480p.zip"


def find_annotation_file(source: Path) -> Path:
    return find_first_file(source, [source / "davis_text_annotations" / TEXT_FILENAMES[0]])


def compute_fingerprint(path: Path, source: Path) -> str:
    return hash_files([*map(path.with_name, TEXT_FILENAMES), *_find_splits(source).values()])


def read_annotations(path: Path, source: Path) -> Annotations:
    frame_root, mask_root = (
        source / "DAVIS" / x / "480p" for x in ("JPEGImages", "Annotations_unsupervised")
    )
    if not mask_root.exists() or not _find_splits(source):
        raise InputError(
            f"{mask_root} or the lists in DAVIS/ImageSets/2017 do not exist. Extract {ARCHIVE} in "
            f"{source}. The semi-supervised Annotations have other objects, and are no substitute."
        )
    expressions, splits = _read_expressions(path), []
    for name, list_path in _find_splits(source).items():
        videos: list = []
        for video in sorted(check_name(x, list_path) for x in _read_text(list_path).split()):
            frames = list_images(frame_root / video) if (frame_root / video).exists() else {}
            if not frames or video not in expressions:
                raise InputError(
                    f"{list_path} lists {video}, which has no frames in {frame_root} or no "
                    f"sentence in {path}."
                )
            mask_paths = [mask_root / video / f"{stem}.png" for stem in frames]
            videos.append(
                (
                    video,
                    expressions[video],
                    partial(ObjectVideo, video, [*frames.values()], {}, mask_paths),
                )
            )
        splits.append(SourceSplit(name, True, videos))
    return create_annotations(path, "Ref-DAVIS17", "ref_davis", splits)


def _find_splits(source: Path) -> dict[str, Path]:
    paths = {name: source / "DAVIS/ImageSets/2017" / x for name, x in SPLIT_FILENAMES.items()}
    return {name: path for name, path in paths.items() if path.exists()}


def _read_text(path: Path) -> str:
    """The second annotator's files are Latin-1, and the others ASCII."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1")


def _read_expressions(first_path: Path) -> dict[str, list[Expression]]:
    """An expression's id is four times its object's position, plus its set."""
    texts: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    for text_set, path in enumerate(map(first_path.with_name, TEXT_FILENAMES)):
        with report_malformed_file(path, 'lines of a video, an object id and a "sentence"'):
            for line in filter(str.strip, _read_text(path).replace("\r", "\n").split("\n")):
                video, object_id, text = line.split(maxsplit=2)
                texts[MISSPELLED_VIDEOS.get(video, video)][int(object_id), text_set] = (
                    text.strip().strip('"')
                )
    expressions = {}
    for video, entries in texts.items():
        object_ids = sorted({object_id for object_id, _ in entries})
        expressions[video] = [
            Expression(str(4 * object_ids.index(object_id) + text_set), text, [object_id], text_set)
            for (object_id, text_set), text in sorted(entries.items())
        ]
    return expressions
