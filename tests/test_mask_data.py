import numpy as np
import pytest
from PIL import Image

from common.config import parse
from common.data.headers import image_size
from common.errors import UserError
from common.masks.coding import read_mask
from common.masks.samples import Sample, find_samples
from road_segmentation import data as road_data
from road_segmentation.config import TrainConfig as RoadConfig
from segmentation.config import TrainConfig
from segmentation.data import load_data, official_tile
from tests.helpers import noise, overflight, read_band, real_data, save_image, save_raster

LABELS = np.repeat(np.arange(3, dtype=np.uint8), 16)[:, None].repeat(40, 1)
COLOURS = np.array([[10, 200, 30], [250, 0, 0], [0, 0, 90]], np.uint8)
BY_COLOUR = {"classes": {"a": "#0AC81E", "b": "#fa0000", "c": [0, 0, 90]}}


def palette_image(order):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[LABELS])
    image.putpalette(COLOURS[order].tobytes())
    return image


def data_with(root, *masks, **settings):
    for name, mask in zip(("train/{}/a", "val/{}/b"), masks * 2, strict=False):
        save_image(root / f"{name.format('images')}.jpg", noise(*LABELS.shape))
        save_image(root / f"{name.format('masks')}.PNG", mask)
    return load_data(TrainConfig(data=str(root), model="", **settings))


def labels_of(data):
    return [decode()[0][..., -1] for decode in (data.decode_train, data.decode_val)]


@pytest.mark.parametrize(
    ("masks", "settings"),
    [
        ([LABELS], {}),
        ([np.dstack([LABELS] * 3)], {}),
        ([LABELS.astype(np.uint16) * 300 + 11], {}),
        ([palette_image([0, 1, 2])], {}),
        ([COLOURS[LABELS]], BY_COLOUR),
        ([np.dstack([COLOURS[LABELS], np.full_like(LABELS, 255)])], BY_COLOUR),
        ([palette_image([2, 0, 1]), COLOURS[LABELS]], BY_COLOUR),
        ([(LABELS * 127.5).astype(np.uint8)], {"classes": {"a": 0, "b": 127, "c": 255}}),
    ],
    ids=["index", "equal bands", "16-bit codes", "palette", "colour", "RGBA", "mixed", "grey levels"],
)
def test_every_kind_of_mask_gives_the_same_labels(tmp_path, masks, settings):
    data = data_with(tmp_path, *masks, **settings)
    assert len(data.classes) == 3
    np.testing.assert_array_equal(labels_of(data), [LABELS] * 2)


def test_white_on_black_with_or_without_anti_aliasing(tmp_path):
    ramp = np.linspace(0, 237, LABELS.size).reshape(LABELS.shape).astype(np.uint8)
    for name, mask in (("hard", (LABELS == 1) * np.uint8(255)), ("soft", ramp)):
        np.testing.assert_array_equal(labels_of(data_with(tmp_path / name, mask))[0], mask >= 128)


def test_ignored_pixels(tmp_path):
    np.testing.assert_array_equal(labels_of(data_with(tmp_path / "a", LABELS, ignore=[0]))[0], LABELS - np.uint8(1))
    unlabelled = np.where(LABELS == 2, 255, LABELS).astype(np.uint8)
    np.testing.assert_array_equal(labels_of(data_with(tmp_path / "b", unlabelled))[0], unlabelled)
    blended = COLOURS[LABELS]
    blended[16] = 130, 100, 15
    assert labels_of(data_with(tmp_path / "c", blended, **BY_COLOUR))[0][15:18, 0].tolist() == [0, 255, 1]


def test_nodata_of_either_file_is_ignored(tmp_path):
    image, mask = noise(*LABELS.shape).clip(1), LABELS.astype(np.float32)
    image[:, :5], mask[:, -5:] = 0, -9999
    for split in ("train", "val"):
        save_raster(tmp_path / split / "images/a.tif", image, nodata=0)
        save_raster(tmp_path / split / "masks/a.tif", mask, nodata=-9999)
    labels = labels_of(load_data(TrainConfig(data=str(tmp_path), model="")))[0]
    assert labels[-1].tolist() == [255] * 5 + [2] * 30 + [255] * 5


@pytest.mark.parametrize(
    ("masks", "settings", "expected"),
    [
        ([COLOURS[LABELS]], {}, "is a colour mask"),
        ([palette_image([0, 1, 2]), palette_image([2, 0, 1])], {}, "is a colour mask"),
        ([COLOURS[LABELS]], {"classes": {"a": "#0AC81E", "b": "#FA0000"}}, r"a.PNG has colour #00005A \(640 pixels\)"),
        ([LABELS], {"classes": ["a", "b"]}, "has value 2"),
        ([(LABELS * 127.5).astype(np.uint8)], {}, "not clear which are classes"),
        ([LABELS[1:]], {}, "is 40x47, and its image"),
    ],
)
def test_unclear_masks_are_refused(tmp_path, masks, settings, expected):
    with pytest.raises(UserError, match=expected):
        labels_of(data_with(tmp_path, *masks, **settings))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("training/images/a.jpg", "training/groundtruth/a.png"),
        ("images/train/a.jpg", "masks/train/a_mask.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("output/a_1.jpg", "output/a_1_m.png"),
        ("berlin/berlin1_image.png", "berlin/berlin1_labels.png"),
        ("train/Tile 1/images/a_m.tif", "train/Tile 1/masks/a_m.tif"),
    ],
)
def test_layouts(tmp_path, image, mask):
    for name in (image, mask, "test/unlabelled.png", "__MACOSX/masks/._a.png"):
        save_image(tmp_path / name, LABELS)
    [(split, [sample])] = find_samples(tmp_path).items()
    assert (split, sample.path, sample.mask) == ("train", tmp_path / image, tmp_path / mask)
    save_image(tmp_path / image.replace("a_", "z_").replace("/a.", "/z.").replace("1_", "2_"), LABELS)
    with pytest.raises(UserError, match="There is no mask for"):
        find_samples(tmp_path)


def test_official_tile_numbers():
    root, photo = real_data("landcoverai"), "N-33-60-D-c-4-2"
    width, height = image_size(root / f"masks/{photo}.tif")
    names = [name for split in ("train", "val", "test") for name in (root / f"{split}.txt").read_text().split()]
    tiles = [official_tile(int(name.split("_")[1]), width) for name in names if name.startswith(photo)]
    assert sorted(tiles) == [
        (x, y, x + 512, y + 512) for x in range(0, width - 511, 512) for y in range(0, height - 511, 512)
    ]


def test_whole_photos_and_precut_tiles_are_the_same_data(tmp_path):
    photo, pixels = "M-33-7-A-d-2-3", noise(1030, 1100)
    mask, corners = pixels[..., 0] % 5, {0: (0, 0), 1: (0, 512), 3: (512, 0), 4: (512, 512)}
    save_raster(tmp_path / f"whole/images/{photo}.tif", pixels)
    save_raster(tmp_path / f"whole/masks/{photo}.tif", mask)
    tiles = {number: np.dstack([pixels, mask])[y : y + 512, x : x + 512] for number, (y, x) in corners.items()}
    for number, tile in tiles.items():
        save_image(tmp_path / f"cut/output/{photo}_{number}.png", tile[..., :3])
        save_image(tmp_path / f"cut/output/{photo}_{number}_m.png", tile[..., [3, 3, 3]])
    for root in (tmp_path / "whole", tmp_path / "cut"):
        for split, numbers in (("train", (0, 4)), ("val", (3,)), ("test", (1,))):
            (root / f"{split}.txt").write_text("".join(f"{photo}_{number}\r\n" for number in numbers))
        data = load_data(TrainConfig(data=str(root), model=""))
        assert [category.name for category in data.classes] == ["background", "building", "woodland", "water", "road"]
        train, val = data.decode_train(), data.decode_val()
        assert (len(train), len(val)) == (2, 1)
        np.testing.assert_array_equal([train[0], train[1], val[0]], [tiles[0], tiles[4], tiles[3]])


def test_dubai():
    data = load_data(parse(TrainConfig, ["--data", str(real_data("dubai"))], "configs/dubai.yaml"))
    assert (len(data.parts.train), len(data.parts.val)) == (48, 12)
    store = data.decode_val()
    for index, sample in enumerate(data.parts.val):
        is_water = (np.array(Image.open(sample.mask).convert("RGB")) == (0xE2, 0xA9, 0x29)).all(2)
        np.testing.assert_array_equal(store[index][..., -1] == 3, is_water)


def test_city_osm_adds_to_training_only(tmp_path):
    city = np.array([[255, 255, 255], [0, 0, 255], [255, 0, 0]], np.uint8)
    for number, mask in enumerate((city[LABELS], city[LABELS * 0])):
        save_image(tmp_path / f"berlin{number}_image.png", noise(*LABELS.shape))
        save_image(tmp_path / f"berlin{number}_labels.png", mask)
    data = road_data.load_data(RoadConfig(data="generated:2", model="", extra_data=[tmp_path], extra_scale=0.5))
    store = data.decode_train()
    assert (len(store), len(data.parts.val)) == (4, 2)
    np.testing.assert_array_equal(store[2][..., -1], LABELS[::2, ::2] == 1)
    assert not store[3][..., -1].any()


def test_offline_copies_keep_masks_on_their_pixels_and_repeat(tmp_path):
    source = tmp_path / "source"
    for name in ("train/{}/a.png", "val/{}/b.png"):
        save_image(source / name.format("images"), np.eye(3, dtype=np.uint8)[LABELS] * 255)
        save_image(source / name.format("masks"), COLOURS[LABELS])
    words = (
        "segmentation",
        "augment",
        "--data",
        source,
        "--classes",
        str(BY_COLOUR["classes"]),
        "--angles",
        30,
        "--copies",
        2,
    )
    for out in ("one", "two"):
        overflight(*words, "--out", tmp_path / out)
    for path in (tmp_path / "one").rglob("*.png"):
        assert path.read_bytes() == (tmp_path / "two" / path.relative_to(tmp_path / "one")).read_bytes()
    data = load_data(TrainConfig(data=str(tmp_path / "one"), model="", **BY_COLOUR))
    store = data.decode_train()
    assert len({store[index].tobytes() for index in range(len(store))}) == 3, "the original is the validation image too"
    assert all((store[index][..., :3].argmax(2) == store[index][..., 3]).mean() > 0.97 for index in range(3))
    np.testing.assert_array_equal(labels_of(data)[1], LABELS)
    overflight(*words, "--out", tmp_path / "sheet", "--preview")
    assert [path.name for path in (tmp_path / "sheet").iterdir()] == ["preview.jpg"]


def test_the_reference_offline_road_copies(tmp_path):
    overflight(
        "road_segmentation",
        "augment",
        "--config",
        "configs/reference/roads_offline.yaml",
        "--data",
        "generated:2",
        "--out",
        tmp_path,
    )
    masks = tmp_path / "train/masks"
    assert len(list(masks.iterdir())) == 2 * 11
    copies = road_data.load_data(RoadConfig(data=str(tmp_path), model="")).decode_train()
    assert copies.pixel_sizes == pytest.approx([0.3] * 22, abs=0.001)
    np.testing.assert_array_equal(
        read_band(masks / "train_0000.aug5.png"), np.rot90(read_band(masks / "train_0000.png"))
    )


@pytest.mark.parametrize(
    ("values", "nodata", "expected"),
    [
        ([0, 1, 255], 255, [0, 1, 255]),
        ([0, 255, 255], 255, [0, 1, 1]),
        ([0, 255, -9], -9, [0, 1, 255]),
        ([0, 1, 1], 0, [0, 1, 1]),
    ],
)
def test_road_masks_with_a_nodata_value(tmp_path, values, nodata, expected):
    path = save_raster(tmp_path / "a.tif", np.int16(values)[LABELS], nodata=nodata)
    np.testing.assert_array_equal(
        road_data.road_coding([Sample(path, path, "")]).decode(read_mask(path), path), np.array(expected)[LABELS]
    )


def test_many_classes_are_not_taken_for_anti_aliasing(tmp_path):
    mask = np.resize(np.uint8([*range(80), 255]), LABELS.shape)
    assert len(data_with(tmp_path, mask).classes) == 80


def test_an_edited_side_car_is_not_served_from_the_cache(tmp_path):
    data = data_with(tmp_path, LABELS)
    assert data.decode_train().pixel_sizes == [None]
    place = "<SRS>EPSG:32631</SRS><GeoTransform>500000, 2, 0, 5400000, 0, -2</GeoTransform>"
    (tmp_path / "train/images/a.jpg.aux.xml").write_text(f"<PAMDataset>{place}</PAMDataset>")
    assert data.decode_train().pixel_sizes == pytest.approx([2], abs=0.01)
