import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from PIL import Image, ImageFilter

from mmc_jax.errors import InputError
from mmc_jax.media.masks import PALETTE, MaskReader, write_mask
from tests.support import create_disc, save_image

DISC = create_disc((120, 160), (60, 70), 40)
GREY = DISC.astype(np.uint8) * 255
PHOTO = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
TWO_OBJECTS = DISC + 2 * create_disc((120, 160), (30, 135), 20).astype(np.uint8)


def antialias(pixels):
    image = Image.fromarray(pixels)
    return (
        image.resize((480, 360), Image.Resampling.NEAREST)
        .rotate(0.3, Image.Resampling.BILINEAR)
        .resize((160, 120))
    )


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(DISC, id="1-bit"),
        pytest.param(DISC.astype(np.uint8), id="0 and 1"),
        pytest.param(GREY, id="0 and 255"),
        pytest.param(DISC.astype(np.uint16), id="16-bit 0 and 1"),
        pytest.param(DISC.astype(np.uint16) * 65535, id="16-bit"),
        pytest.param(Image.fromarray(GREY).convert("P"), id="grey palette"),
        pytest.param(np.dstack([GREY] * 3), id="white RGB"),
        pytest.param(np.dstack([DISC.astype(np.uint8)] * 3), id="RGB 0 and 1"),
        pytest.param(DISC[..., None] * np.uint8([250, 20, 90]), id="colour"),
        pytest.param(np.dstack([GREY] * 3 + [np.full_like(GREY, 255)]), id="opaque RGBA"),
        pytest.param(np.dstack([PHOTO, GREY]), id="cut-out"),
        pytest.param(np.dstack([0 * PHOTO, GREY]), id="black on transparent"),
        pytest.param(np.dstack([0 * GREY + 255, GREY]), id="white on transparent"),
    ],
)
def test_lossless_forms_give_object_1(pixels, tmp_path):
    np.testing.assert_array_equal(MaskReader().read(save_image(tmp_path / "m.png", pixels)), DISC)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("m.jpg", GREY),
        ("m.jpg", DISC[..., None] * np.uint8([128, 0, 0])),
        ("m.webp", GREY),
        ("m.png", antialias(GREY)),
        ("m.png", antialias(GREY).convert("P")),
        ("m.png", antialias(DISC[..., None] * np.uint8([20, 200, 90]))),
        (
            "m.png",
            Image.fromarray(GREY)
            .resize((320, 240), 0)
            .transform((320, 240), 0, (1, 0, 1, 0, 1, 1))
            .reduce(2),
        ),
        ("m.png", Image.fromarray(GREY).filter(ImageFilter.GaussianBlur(4))),
        ("m.png", np.asarray(antialias(GREY)).astype(np.uint16) * 257),
    ],
)
def test_lossy_and_soft_forms_give_one_object(name, pixels, tmp_path):
    ids = MaskReader().read(save_image(tmp_path / name, pixels))
    assert np.unique(ids).tolist() == [0, 1]
    assert (ids & DISC).sum() / (ids | DISC).sum() > 0.95


@pytest.mark.parametrize(
    "pixels",
    [PALETTE[TWO_OBJECTS], TWO_OBJECTS * 120, DISC.astype(np.uint8), PHOTO],
    ids=["two colours", "two grey levels", "0 and 1", "photo"],
)
def test_ambiguous_jpeg_is_refused_by_name(pixels, tmp_path):
    with pytest.raises(InputError, match=r"m\.jpg.*ambiguous"):
        MaskReader().read(save_image(tmp_path / "m.jpg", pixels))


def test_colour_mask_on_white_is_refused(tmp_path):
    pixels = np.uint8([[255, 255, 255], [255, 0, 0]])[DISC.astype(int)]
    with pytest.raises(InputError, match="background is ambiguous"):
        MaskReader().read(save_image(tmp_path / "m.png", pixels))


def test_palette_indices_are_used_and_not_colours(tmp_path):
    image = Image.fromarray(TWO_OBJECTS * 3)
    image.putpalette([255] * 768)
    ids = MaskReader().read(save_image(tmp_path / "m.png", image))
    np.testing.assert_array_equal(ids, TWO_OBJECTS * 3)


@pytest.mark.parametrize(
    "pixels",
    [
        TWO_OBJECTS,
        PALETTE[TWO_OBJECTS],
        np.dstack([PALETTE[TWO_OBJECTS], (TWO_OBJECTS > 0) * np.uint8(255)]),
    ],
)
def test_several_objects_keep_their_ids(pixels, tmp_path):
    ids = MaskReader().read(save_image(tmp_path / "m.png", pixels))
    np.testing.assert_array_equal(ids, TWO_OBJECTS)


def test_colour_keeps_its_id_across_files(tmp_path):
    colors = np.uint8([[0, 0, 0], [10, 10, 250], [250, 10, 10]])
    reader = MaskReader()
    only_red = reader.read(save_image(tmp_path / "a.png", colors[DISC * 2]))
    both = reader.read(save_image(tmp_path / "b.png", colors[TWO_OBJECTS]))
    assert np.unique(only_red).tolist() == [0, 1]
    np.testing.assert_array_equal(both, np.array([0, 2, 1])[TWO_OBJECTS])


@pytest.mark.parametrize("outline_width", [1, 4])
def test_void_outline_beside_an_object_stays_void(outline_width, tmp_path):
    ids = np.where(DISC, 1, create_disc((120, 160), (60, 70), 40 + outline_width) * 255).astype(
        np.uint8
    )
    np.testing.assert_array_equal(MaskReader().read(save_image(tmp_path / "m.png", ids)), ids)


@given(numpy_strategies.arrays(np.uint8, (5, 7), elements=st.integers(0, 254)))
def test_written_mask_is_a_palette_png_with_the_same_ids(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("mask") / "m.png"
    write_mask(path, ids)
    with Image.open(path) as image:
        assert image.mode == "P"
        assert image.getpalette()[:12] == [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
    np.testing.assert_array_equal(MaskReader().read(path), ids)


def test_real_davis_mask_has_two_objects_and_void(external_data):
    path = external_data / "data/annotation_samples/davis2017/Annotations/480p/tennis/00000.png"
    assert np.unique(MaskReader().read(path)).tolist() == [0, 1, 2, 255]
