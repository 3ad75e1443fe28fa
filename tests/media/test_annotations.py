import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from mmc_jax import InputError, Prompt
from mmc_jax.media.frame_source import FrameSource
from mmc_jax.media.prompts import group_prompts
from mmc_jax.media.supports import read_supports
from tests.support import create_disc, save_image

IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
SQUARE = [[10, 20], [29, 20], [29, 39], [10, 39]]


def create_shape(label, points=SQUARE, kind="polygon", group=None, **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": group, **more}


def write_labelme(directory, shapes, stem="a", encoding="utf-8", **changes):
    save_image(directory / f"{stem}.png", IMAGE)
    content = {"shapes": shapes, "imagePath": f"{stem}.png", "imageHeight": 60, "imageWidth": 80}
    (directory / f"{stem}.json").write_text(
        json.dumps(content | changes, ensure_ascii=False), encoding
    )
    return directory


def write_cvat(directory, body):
    save_image(directory / "images/a.png", IMAGE)
    (directory / "annotations.xml").write_text(
        f"<annotations><version>1.1</version>{body}</annotations>"
    )
    return directory


def wrap_image(shapes):
    return f'<image id="0" name="a.png" width="80" height="60">{shapes}</image>'


def write_coco(directory, annotations):
    save_image(directory / "images/default/a.png", IMAGE)
    content = {
        "images": [{"id": 7, "file_name": "a.png", "height": 60, "width": 80}],
        "categories": [{"id": 4, "name": "cat"}],
        "annotations": [{"image_id": 7, "category_id": 4} | x for x in annotations],
    }
    (directory / "annotations").mkdir(exist_ok=True)
    (directory / "annotations/instances_default.json").write_text(json.dumps(content))
    return directory


@given(arrays(bool, (5, 7)).filter(np.any), st.integers(0, 73), st.integers(0, 55))
def test_every_format_of_a_mask_gives_the_same_support(tmp_path_factory, patch, left, top):
    root, expected = tmp_path_factory.mktemp("formats"), np.zeros((60, 80), np.uint8)
    expected[top : top + 5, left : left + 7] = patch
    data = base64.b64encode(save_image(root / "patch.png", patch).read_bytes()).decode()
    runs = np.diff([0, *np.flatnonzero(np.diff([False, *patch.ravel()])), patch.size])
    box = f'left="{left}" top="{top}" width="7" height="5"'
    encoded = coco_mask.encode(np.asfortranarray(expected))
    for directory in (
        write_labelme(
            root / "labelme",
            [create_shape("cat", [[left, top], [left + 6, top + 4]], "mask", mask=data)],
        ),
        write_cvat(
            root / "cvat",
            wrap_image(f'<mask label="cat" rle="{", ".join(map(str, runs))}" {box}/>'),
        ),
        write_coco(
            root / "coco", [{"segmentation": encoded | {"counts": encoded["counts"].decode()}}]
        ),
    ):
        [support] = read_supports(directory)
        np.testing.assert_array_equal(support.ids, expected)
        np.testing.assert_array_equal(support.pixels, IMAGE)
        assert support.labels == {1: "cat"}


def test_label_and_group_identify_an_object_across_files(tmp_path):
    other = np.add(SQUARE, [40, 0]).tolist()
    write_labelme(tmp_path, [create_shape("dog", group=10), create_shape("dog", other, group=2)])
    write_labelme(tmp_path, [create_shape("dog", group=2), create_shape("__ignore__", other)], "b")
    write_labelme(tmp_path, [], "c")
    first, second = read_supports(tmp_path)
    assert first.labels == {1: "dog", 2: "dog"}
    assert [x.ids[30, [20, 40, 60]].tolist() for x in (first, second)] == [[2, 0, 1], [1, 0, 255]]
    assert ((first.ids == 2).sum(), second.object_ids) == (400, [1])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "image_path", ["C:\\Users\\Zoë\\a.png", "..\\frames\\a.png", "/old/a.png", "renamed.png"]
)
def test_labelme_file_as_windows_saves_it(image_path, encoding, tmp_path):
    [support] = read_supports(
        write_labelme(tmp_path, [create_shape("猫")], encoding=encoding, imagePath=image_path)
    )
    assert (support.labels, support.ids.sum()) == ({1: "猫"}, 400)


def test_round_shapes_have_their_area(tmp_path):
    ellipse = '<ellipse label="a" cx="40" cy="30" rx="25" ry="10" rotation="45"/>'
    [circle] = read_supports(
        write_labelme(tmp_path / "a", [create_shape("a", [[40, 30], [40, 55]], "circle")])
    )
    [rotated] = read_supports(write_cvat(tmp_path / "b", wrap_image(ellipse)))
    disc = create_disc(radius=25)
    assert (circle.ids & disc).sum() / (circle.ids | disc).sum() > 0.95
    assert (rotated.ids[45, 55], rotated.ids[15, 55]) == (1, 0)  # Clockwise on the screen.


def test_rectangles_and_points_become_prompts(tmp_path):
    shapes = [
        create_shape("cat", [[30, 40], [10, 20]], "rectangle"),
        create_shape("cat", [[15, 25]], "point"),
        create_shape("_background_", [[1, 2]], "point"),
    ]
    [labelme], [coco] = map(
        read_supports,
        (
            write_labelme(tmp_path / "a", shapes),
            write_coco(tmp_path / "b", [{"bbox": [10, 20, 20, 20]}]),
        ),
    )
    assert labelme.prompts == {1: [Prompt([[15, 25]], [[1, 2]], [10, 20, 30, 40])]}
    assert coco.prompts == {1: [Prompt([], [], [10, 20, 30, 40])]}


def test_each_of_several_boxes_takes_the_points_inside_it():
    prompts = group_prompts([(0, 0, 9, 9), (29, 9, 20, 0)], [(25, 5), (50, 5)], [])
    assert [x.points for x in prompts] == [[], [(25, 5)], [(50, 5)]]


def test_cvat_tracks_take_their_keyframes_from_the_video(tmp_path):
    polygons = "".join(
        f'<polygon frame="{frame}" keyframe="{keyframe}" outside="{outside}" '
        'points="10,20;29,20;29,39;10,39"/>'
        for frame, keyframe, outside in ((1, 1, 0), (2, 0, 0), (3, 1, 1))
    )
    write_cvat(tmp_path, f'<track id="0" label="cat">{polygons}</track>')
    [support] = read_supports(
        tmp_path / "annotations.xml", video=FrameSource([IMAGE // i for i in (1, 2, 3, 4)])
    )
    np.testing.assert_array_equal(support.pixels, IMAGE // 2)
    assert support.ids.sum() == 400


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda x: write_labelme(x, [create_shape("a")], imageWidth=40),
            r"a\.json is 40x60.*a\.png is 80x60",
        ),
        (
            lambda x: write_labelme(x, [create_shape("a", kind="cuboid")]),
            "a.json is malformed.*cuboid",
        ),
        (
            lambda x: write_labelme(x, [create_shape("a", [[0, 0], [1e12, 0], [0, 9]])]),
            "near its image",
        ),
        (lambda x: write_labelme(x, [create_shape("a", [[90, 0]], "point")]), "outside its image"),
        (
            lambda x: write_labelme(x, [create_shape("é")], encoding="cp1252"),
            "a.json is not valid JSON",
        ),
        (
            lambda x: write_labelme(x, [create_shape("a", group=i) for i in range(255)]),
            "255 objects",
        ),
        (lambda x: write_labelme(x, []), "has no supports"),
        (lambda x: write_cvat(x, "<image>"), "not valid XML"),
        (
            lambda x: write_cvat(
                x, wrap_image('<mask label="a" rle="1, 2" left="0" top="0" width="2" height="2"/>')
            ),
            "total 3",
        ),
        (lambda x: write_coco(x, [{"category_id": 5}]), "the key 5 is missing"),
        (lambda x: save_image(x / "masks/cat.png", create_disc()), "no frame 'cat'"),
    ],
)
def test_invalid_annotation_is_named(write, message, tmp_path):
    write(tmp_path)
    with pytest.raises(InputError, match=message):
        read_supports(tmp_path, video=FrameSource([IMAGE]))


@pytest.mark.parametrize(
    "prompt",
    [
        Prompt(),
        Prompt((1, 2)),
        Prompt(box=(5, 5, 5, 9)),
        Prompt([(np.nan, 1)]),
        Prompt([(1, 1)] * 63),
        {0: Prompt([(1, 1)])},
    ],
)
def test_invalid_prompt_is_refused(prompt):
    with pytest.raises(InputError, match=r"supports\[0\]"):
        read_supports([(IMAGE, prompt)])


def test_real_labelme_files_have_their_objects(external_data):
    shelf, primitives = read_supports(external_data / "data/annotation_samples/labelme")
    names = [[x.labels[i] for i in x.object_ids] for x in (shelf, primitives)]
    assert names[0] == [
        "highland_6539_self_stick_notes",
        "kong_air_dog_squeakair_tennis_ball",
        "mead_index_cards",
        "shelf",
    ]
    assert names[1] == ["circle", "line", "line_strip", "octagon", "point", "polygon", "rectangle"]
    assert len(np.unique(shelf.ids)) == 5  # The shelf lies under the others.
    assert {primitives.labels[i]: len(x) for i, x in primitives.prompts.items()} == {
        "point": 1,
        "rectangle": 2,
    }


def test_label_is_one_object_whatever_its_spaces_and_accent_encoding(tmp_path):
    write_labelme(tmp_path, [create_shape("cafe\u0301 ")], imageHeight="60", imageWidth=80.0)
    write_labelme(tmp_path, [create_shape("caf\xe9")], stem="b")
    assert [(x.object_ids, x.labels) for x in read_supports(tmp_path)] == [
        ([1], {1: "caf\xe9"})
    ] * 2


def test_labels_that_differ_only_in_case_are_refused(tmp_path):
    with pytest.raises(InputError, match="'Cat' and 'cat'"):
        read_supports(write_labelme(tmp_path, [create_shape("cat"), create_shape("Cat")]))
