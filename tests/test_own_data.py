"""Rasters with vector layers, their bands and their split, and the manual's walk-throughs."""

import importlib
import json
import re
import shlex
import shutil

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from rio_cogeo import cog_validate

from common.checkpoint import initial_network, load_checkpoint
from common.data import decode
from common.data.imagery import FILL
from common.data.labels.formats import read_boxes
from common.errors import UserError
from common.geo import reproject
from common.masks.drawn import find_labelled
from common.settings.data import LabelSettings
from common.training.box_data import load_box_data
from detection.config import TrainConfig as DetectionConfig
from detection.data import BoxBatches
from road_segmentation import data as road_data
from road_segmentation.config import TrainConfig as RoadConfig
from segmentation.config import TrainConfig as CoverConfig
from segmentation.data import load_data
from tests.helpers import (
    BRIEF,
    ROOT,
    TINY,
    UTM,
    coco_set,
    metrics,
    noise,
    overflight,
    read_band,
    real_data,
    save_image,
    save_raster,
)

SIDE = 512
CORNERS = [(x, y) for x in range(12, SIDE - 30, 42) for y in range(12, SIDE - 30, 42)]
SQUARES = [shapely.box(x, y, x + 20, y + 12) for x, y in CORNERS]
KINDS = ["étang" if number % 3 else "roof top" for number in range(len(SQUARES))]


def save_layer(path, shapes, crs=UTM["crs"], place=UTM, layer=None, **fields):
    """`shapes` are in the pixels of a raster at `place`."""
    mapped = shapely.transform(np.array(shapes), lambda xy: np.column_stack(place["transform"] @ tuple(xy.T)))
    path.parent.mkdir(parents=True, exist_ok=True)
    pyogrio.raw.write(
        path,
        shapely.to_wkb(reproject(mapped, place["crs"], crs or place["crs"])),
        [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()],
        list(fields),
        layer=layer,
        driver="GeoJSON" if path.suffix == ".json" else None,
        geometry_type=shapes[0].geom_type,
        crs=crs,
        append=path.exists(),
    )
    return path


def ground():
    pixels = noise(SIDE, SIDE) // 4 + 20
    for (x, y), kind in zip(CORNERS, KINDS, strict=True):
        pixels[y : y + 12, x : x + 20] = (250, 30, 30) if kind == "roof top" else (30, 30, 250)
    return pixels


def boxes_of(data, **settings):
    return load_box_data(DetectionConfig(data=str(data), model="", **settings), "detection")


def cover_of(data, **settings):
    return load_data(CoverConfig(data=str(data), model="", **settings))


LONGITUDES = {"crs": "EPSG:4326", "transform": Affine(1e-5, 0, 10, 0, -5e-6, 60)}
TURNED = {"crs": "+proj=tmerc +lon_0=3.3 +ellps=GRS80", "transform": Affine(0.4, 0.3, 100, 0.3, -0.4, 5_400_000)}


@pytest.mark.parametrize(
    ("name", "crs", "place"),
    [
        ("a.gpkg", UTM["crs"], UTM),
        ("mes données.GeoJSON", "EPSG:4326", UTM),
        ("legacy.json", "EPSG:3857", LONGITUDES),
        ("a.shp", "EPSG:2154", TURNED),
        ("a.shp", None, UTM),
    ],
)
@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_labels_lie_on_their_objects_in_any_format_and_crs(tmp_path, name, crs, place):
    save_raster(tmp_path / "ortho.TIF", ground(), **place)
    save_layer(tmp_path / name, SQUARES, crs, place, kind=KINDS)
    data = cover_of(tmp_path)
    assert [category.name for category in data.classes] == ["background", "roof top", "étang"]
    for store in (data.decode_train(), data.decode_val()):
        for pixels in map(store.__getitem__, range(len(store))):
            expected = (pixels[..., 0] > 200) + 2 * (pixels[..., 2] > 200)
            assert (pixels[..., 3] == expected)[pixels[..., 3] != 255].all()
    boxes = boxes_of(tmp_path / "ortho.TIF", labels=tmp_path.joinpath(name).as_posix(), class_field="Kind")
    for images, store in ((boxes.train, boxes.store), (boxes.val, boxes.val_store)):
        for index, image in enumerate(images):
            for (left, top, right, bottom), label in zip(image.boxes.round().astype(int), image.labels, strict=True):
                shown = store[index][top:bottom, left:right, 2 * label]
                assert np.isin(shown, (250, FILL)).all()


@pytest.mark.parametrize(("place", "across", "down"), [(UTM, 0.5, 0.5), (LONGITUDES, 0.558, 0.557), (TURNED, 0.5, 0.5)])
def test_lines_and_points_get_their_size_in_metres(tmp_path, place, across, down):
    for split in ("train", "val"):
        moved = place | {"transform": place["transform"] @ Affine.translation(2000 * (split == "val"), 0)}
        save_raster(tmp_path / split / "a.tif", noise(128, 128), **moved)
        save_layer(tmp_path / "lines.gpkg", [shapely.LineString([(-9, 30), (140, 30)])], "EPSG:4326", moved)
        save_layer(tmp_path / "points.gpkg", [shapely.Point(64, 90)], "EPSG:3857", moved)
    roads = road_data.load_data(
        RoadConfig(data=str(tmp_path), model="", labels=[tmp_path / "lines.gpkg"], line_width=10)
    )
    assert roads.decode_train()[0][:, 64, 3].sum() == pytest.approx(10 / down, abs=1)
    [tree] = boxes_of(tmp_path, labels=[tmp_path / "points.gpkg"], point_size=8).train
    np.testing.assert_allclose(
        tree.boxes, [[64 - 4 / across, 90 - 4 / down, 64 + 4 / across, 90 + 4 / down]], atol=0.05
    )
    for name, flag in (("lines", "--line-width"), ("points", "--point-size")):
        with pytest.raises(UserError, match=flag):
            boxes_of(tmp_path, labels=[tmp_path / f"{name}.gpkg"])


def test_layers_are_classes_and_small_shapes_lie_on_large_ones(tmp_path):
    save_raster(tmp_path / "ortho.tif", ground())
    save_layer(tmp_path / "drawn.gpkg", SQUARES, layer="houses")
    save_layer(tmp_path / "drawn.gpkg", [shapely.box(0, 0, SIDE, SIDE)], layer="fields")
    data = cover_of(tmp_path)
    assert [category.name for category in data.classes] == ["fields", "houses"]
    pixels = data.decode_val()[0]
    assert (pixels[..., 3] == (pixels[..., :3].max(2) > 200)).all()
    assert [category.name for category in cover_of(tmp_path, layers=["houses"]).classes] == ["background", "houses"]


@pytest.mark.parametrize(
    ("fields", "settings", "place", "expected"),
    [
        ({"kind": KINDS}, {"class_field": "kinds"}, UTM, 'Did you mean "kind"'),
        ({"class": ["", *KINDS[1:]]}, {}, UTM, "first number 1"),
        ({"kind": KINDS, "owner": KINDS[::-1]}, {}, UTM, "--class-field"),
        ({}, {}, LONGITUDES, "Nothing in"),
    ],
)
def test_unclear_layers_are_refused(tmp_path, fields, settings, place, expected):
    save_raster(tmp_path / "ortho.tif", ground())
    save_layer(tmp_path / "a.gpkg", SQUARES, place=place, **fields)
    with pytest.raises(UserError, match=expected):
        boxes_of(tmp_path, **settings)


def test_unlabelled_ground_and_nodata_reach_neither_training_nor_scoring(tmp_path):
    stores = []
    for seed in (1, 2):
        pixels, folder = ground(), tmp_path / str(seed)
        outside = np.add(*np.indices((SIDE, SIDE))) > 700
        pixels[outside], pixels[:50] = noise(SIDE, SIDE, seed)[outside] | 1, 0
        save_raster(folder / "ortho.tif", pixels, nodata=0)
        save_layer(folder / "a.gpkg", SQUARES, layer="things", kind=KINDS)
        save_layer(folder / "a.gpkg", [shapely.Polygon([(0, 0), (700, 0), (0, 700)])], layer="Labelled area")
        boxes, cover = boxes_of(folder), cover_of(folder)
        stores.append([store[at].tobytes() for store in (boxes.store, boxes.val_store) for at in range(len(store))])
    assert stores[0] == stores[1]
    for images, store in ((boxes.train, boxes.store), (boxes.val, boxes.val_store)):
        for index, image in enumerate(images):
            for left, top, right, bottom in image.boxes[~image.crowd].round().astype(int):
                assert (store[index][top:bottom, left:right] == 250).any()
    labelled = sum(
        (store[at][..., 3] != 255).sum()
        for store in (cover.decode_train(), cover.decode_val())
        for at in range(len(store))
    )
    assert 0.7 < labelled / (~outside)[50:].sum() < 0.98
    config = DetectionConfig(data="", model="", crop_size=64, batch_size=300, augment={"mosaic": 0, "scale": 0})
    batch = next(BoxBatches(boxes.train, boxes.store, "ab", config).epoch(np.random.default_rng(0), 0))
    assert (batch["canvases"] == FILL).flatten(1).all(1).float().mean() < 0.05


def stored_ground(items):
    """Each item's counted part, on the map."""
    parts = []
    for item in items:
        with rasterio.open(item.path) as file:
            area = item.area or shapely.box(0, 0, file.width, file.height)
            parts.append(shapely.transform(area, lambda xy, file=file: np.column_stack(file.transform @ tuple(xy.T))))
    return shapely.union_all(parts)


@pytest.mark.parametrize("tile", [SIDE, 128], ids=["one scene", "overlapping tiles"])
def test_the_split_keeps_ground_apart_and_rare_classes_on_both_sides(tmp_path, tile):
    for x, y in np.ndindex(*[(SIDE - tile) // 96 + 1] * 2):
        place = UTM | {"transform": UTM["transform"] @ Affine.translation(96 * x, 96 * y)}
        save_raster(tmp_path / f"{x}_{y}.tif", ground()[96 * y :, 96 * x :][:tile, :tile], **place)
    kinds = [{0: "rare", 143: "rare", 11: "single"}.get(number, "usual") for number in range(len(SQUARES))]
    save_layer(tmp_path / "a.gpkg", SQUARES, label=kinds)
    parts, boxes = cover_of(tmp_path).parts, boxes_of(tmp_path)
    for train, val in ((parts.train, parts.val), (boxes.train, boxes.val)):
        assert stored_ground(train).distance(stored_ground(val)) >= 7.9
        assert 0.1 < stored_ground(val).area / (SIDE / 2) ** 2 < 0.3
    train, val = (
        {label for image in side for label in image.labels[~image.crowd]} for side in (boxes.train, boxes.val)
    )
    assert (train, val) == ({0, 1, 2}, {0, 2})


def test_ground_and_copies_that_a_given_split_shares_are_not_trained_on(tmp_path):
    moved = UTM | {"transform": UTM["transform"] @ Affine.translation(400, 0)}
    save_raster(tmp_path / "train/a.tif", ground())
    shutil.copy(save_raster(tmp_path / "val/b.tif", noise(SIDE, 200), **moved), tmp_path / "train/copy.tif")
    save_layer(tmp_path / "a.gpkg", SQUARES)
    [image] = boxes_of(tmp_path).train
    assert image.size == (400, SIDE) and image.boxes[:, 2].max() <= 400


def test_files_are_held_out_with_their_copies_whatever_the_layout(tmp_path):
    held = []
    for layout in ("{}", "training/part/{}"):
        root = tmp_path / str(len(held))
        for name in (f"{stem}{ending}" for stem in "abcdefghij" for ending in ("", ".aug1", ".rf.f00")):
            for kind, pixels in (
                ("images", noise(8, 8, sum(name.encode()) * 999 + ord(name[0]))),
                ("masks", noise(8, 8)[..., 0] % 3),
            ):
                save_raster(root / layout.format(kind) / f"{name}.png", pixels, driver="PNG", crs=None, transform=None)
        parts = cover_of(root, val_fraction=0.3).parts
        train, val = ({sample.path.name[0] for sample in side} for side in (parts.train, parts.val))
        assert len(val) == 3 and not train & val
        held.append(val)
    assert held[0] == held[1]


def test_strips_give_the_same_store_as_one_read(tmp_path, monkeypatch):
    stores = []
    for folder, pixels in ((tmp_path / "whole", 1 << 23), (tmp_path / "strips", 1)):
        monkeypatch.setattr(decode, "_STRIP_PIXELS", pixels)
        monkeypatch.setenv("OVERFLIGHT_CACHE", str(folder / ".cache"))
        save_raster(folder / "ortho.tif", ground())
        save_layer(folder / "a.gpkg", [shape.buffer(7) for shape in SQUARES])
        stores.append((cover_of(folder).decode_train()[0], boxes_of(folder).store[0]))
    for whole, strips in zip(*stores, strict=True):
        np.testing.assert_array_equal(whole, strips)


def deep_scene(folder, bands, dtype):
    """The objects show in the last band only, and each band has a range of its own."""
    values = np.random.default_rng(0).uniform(0.1, 0.2, (SIDE, SIDE, bands))
    values[..., -1] += 0.6 * (ground().max(2) > 200)
    values *= 1000 * np.arange(1, bands + 1) if dtype == "uint16" else 0.01
    values[-60:, :, 0] *= dtype != "uint16"  # A hole in one band.
    values[:20] = 0 if dtype == "uint16" else np.nan
    save_layer(folder / "ortho.gpkg", SQUARES)
    return save_raster(folder / "ortho.tif", values.astype(dtype), nodata=0 if dtype == "uint16" else None)


@pytest.mark.parametrize(("bands", "dtype"), [(2, "float32"), (6, "uint16")])
def test_a_model_learns_from_any_bands_and_brings_its_stretch_along(tmp_path, refusal, bands, dtype):
    ortho, best = deep_scene(tmp_path, bands, dtype), tmp_path / "run/best.pt"
    flags = (
        "--config",
        "configs/demo/segmentation.yaml",
        "--crop-size",
        64,
        "--epochs",
        5,
        "--validate-every",
        5,
        "--device",
        "cpu",
    )
    overflight("segmentation", "train", *flags, "--data", ortho, "--out", best.parent)
    card = load_checkpoint(best).card
    unit = 1000 * bands if dtype == "uint16" else 0.01
    assert card.band_count == bands and card.pixel_size == pytest.approx((0.5, 0.5), abs=0.01)
    assert card.stretch[0][0] > 0 and card.stretch[bands - 1] == pytest.approx((0.1 * unit, 0.8 * unit), rel=0.02)
    overflight("export", "--checkpoint", best, "--format", "onnx", "--out", tmp_path / "a.onnx", "--tile-size", 512)
    overflight(
        "segmentation", "predict", "--checkpoint", tmp_path / "a.onnx", "--input", ortho, "--out", tmp_path / "out"
    )
    mapped = read_band(tmp_path / "out/ortho.tif")
    assert (mapped[:20] == 255).all() and (mapped == (ground().max(2) > 200))[20:].mean() > 0.95
    plain = save_raster(tmp_path / "plain/a.tif", ground())
    assert f"the model takes {bands}" in refusal(
        "segmentation", "predict", "--checkpoint", best, "--input", plain, "--out", tmp_path / "b.tif"
    )

    # The saved split holds when the labels change.
    save_layer(tmp_path / "more/ortho.gpkg", SQUARES[:40])
    for name, labels in (("same", "ortho.gpkg"), ("other", "more/ortho.gpkg")):
        overflight(
            "segmentation",
            "evaluate",
            "--checkpoint",
            best,
            "--data",
            ortho,
            "--labels",
            tmp_path / labels,
            "--out",
            tmp_path / name,
        )
    assert metrics(tmp_path / "same")["confusion"] == metrics(best.parent)["confusion"]
    assert (
        np.sum(metrics(tmp_path / "other")["confusion"], 0).tolist()
        == np.sum(metrics(best.parent)["confusion"], 0).tolist()
    )


@pytest.mark.parametrize(
    ("task", "model"), [("detection", "yolo11n"), ("detection", "resnet10t"), ("road_segmentation", "resnet10t")]
)
def test_other_tasks_take_any_bands_too(tmp_path, task, model):
    ortho, best = deep_scene(tmp_path, 5, "uint16"), tmp_path / "run/best.pt"
    overflight(task, "train", *TINY, "--model", model, "--crops-per-epoch", 2, "--data", ortho, "--out", best.parent)
    overflight(
        task,
        "evaluate",
        "--checkpoint",
        best,
        "--data",
        ortho,
        *["--tta"] * (model == "yolo11n"),
        "--backend",
        "torch",
        "--out",
        tmp_path / "scored",
    )
    assert next(value for value in load_checkpoint(best).weights.values() if value.ndim == 4).shape[1] == 5
    assert metrics(tmp_path / "scored")["per_class"].keys() == metrics(best.parent)["per_class"].keys()


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_offline_copies_of_a_deep_scene_keep_its_classes_and_stretch(tmp_path, task):
    ortho = deep_scene(tmp_path / "data", 4, "uint16")
    flags = ("--rare-below", 1, "--offline.classes", "{ortho: {}}") * (task == "detection")
    overflight(task, "augment", "--data", ortho, "--copies", 1, *flags, "--out", tmp_path / "copies")
    before, after = ((boxes_of if task == "detection" else cover_of)(path) for path in (ortho, tmp_path / "copies"))
    assert before.reading == after.reading and [item.name for item in before.classes] == [
        item.name for item in after.classes
    ]


def test_infrared_under_an_alpha_tag_is_a_band_and_true_alpha_is_not():
    trees = real_data("georasters/naip_trees")
    layers, tables = (boxes_of(trees / "images", labels=[trees / kind], point_size=6) for kind in ("json", "csv"))
    assert layers.reading.band_count == 4 and not any(layers.store.gaps)
    for one, other in zip(layers.train, tables.train, strict=True):
        assert one.name == other.name and abs(len(one.boxes) - len(other.boxes)) <= 2
        assert np.median(np.abs(one.boxes[:, None] - other.boxes).max(2).min(1)) < 1


@pytest.mark.parametrize("fixture", ["detector", "land_cover", "classifier", "yolov1"])
def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(fixture, request):
    path = request.getfixturevalue(fixture) / "best.pt"
    old = load_checkpoint(path)
    first, *_, last = old.card.classes
    card = old.card.model_copy(
        deep=True,
        update={
            "classes": [last, first.model_copy(update={"name": "new"}), first]
            + [first.model_copy(update={"name": f"more {n}"}) for n in range(70)]
        },
    )
    build = importlib.import_module(f"{card.task}.models").build_network
    tuned, source = initial_network(card, str(path), build), old.network()
    for (new, _), (known, _) in zip(tuned.class_layers(), source.class_layers(), strict=True):
        rows, theirs = new.weight[-73:], known.weight[-len(old.card.classes) :]
        torch.testing.assert_close(rows[[0, 2]], theirs[[-1, 0]])
        torch.testing.assert_close(new.weight[:-73], known.weight[: -len(old.card.classes)])
        assert not any(torch.equal(rows[1], row) for row in theirs)
    build(card).load_state_dict(tuned.state_dict())


def walk_through(title):
    text = (ROOT / "docs/own-data.md").read_text().split(f"## {title}")[1]
    for line in re.search(r"```bash\n(.*?)```", text, re.DOTALL)[1].splitlines():
        _, *words = shlex.split(line)
        small = "--model", "yolo11n" if words[0] == "detection" else "unet", "--crop-size", 64, "--crops-per-epoch", 4
        overflight(*words, *(*BRIEF, *small) * (words[1] == "train"))


def test_the_three_walk_throughs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_raster(tmp_path / "ortho.tif", ground())
    save_layer(tmp_path / "cover.gpkg", SQUARES, cover=KINDS)
    walk_through("An orthophoto and polygons")
    with rasterio.open("cover.tif") as file:
        assert cog_validate("cover.tif", quiet=True)[0] and file.transform == UTM["transform"]
    assert json.loads((tmp_path / "runs/cover/split.json").read_text())["blocks"]["ortho.tif"]

    save_layer(tmp_path / "trees.geojson", [shape.centroid for shape in SQUARES], "EPSG:4326")
    save_layer(tmp_path / "done.gpkg", [shapely.box(0, 0, SIDE, 300)])
    walk_through("An orthophoto and boxes")
    assert pyogrio.read_info("found.gpkg")["crs"] == UTM["crs"] and list(
        metrics(tmp_path / "runs/trees")["per_class"]
    ) == ["trees"]

    coco_set(tmp_path / "roboflow")
    walk_through("A Roboflow export")
    assert (tmp_path / "mine.onnx").exists() and (tmp_path / "inspection/roboflow/report.html").exists()


def test_a_neighbour_that_labels_only_reach_into_and_our_own_results_are_not_data(tmp_path):
    save_raster(tmp_path / "a.tif", ground())
    save_raster(tmp_path / "b.tif", noise(SIDE, SIDE), transform=UTM["transform"] @ Affine.translation(SIDE, 0))
    save_raster(tmp_path / "height.tif", noise(SIDE, SIDE)[..., 0])
    save_layer(tmp_path / "trees.gpkg", [*SQUARES, shapely.box(SIDE - 12, 0, SIDE + 5, 9)])
    save_layer(tmp_path / "trees.shp", SQUARES)
    save_layer(tmp_path / "found.gpkg", SQUARES[:1], class_id=[1], class_name=["guess"], score=[0.3])
    dataset = read_boxes(tmp_path)
    [image] = dataset.splits["train"]
    assert (image.name, len(image.boxes), len(dataset.classes)) == ("a.tif", len(SQUARES) + 1, 1)
    save_layer(tmp_path / "trees_test.gpkg", SQUARES[:9])
    (tmp_path / "trees.gpkg").rename(tmp_path / "trees_train.gpkg")
    with pytest.raises(UserError, match="test and train both lie on"):
        read_boxes(tmp_path)


def test_a_layer_for_each_tile_is_one_class_and_roads_take_only_roads(tmp_path):
    for number in range(2):
        place = UTM | {"transform": UTM["transform"] @ Affine.translation(2000 * number, 0)}
        save_raster(tmp_path / f"RGB_Vegas_img{number}.tif", ground(), **place)
        save_layer(
            tmp_path / f"roofs_Vegas_img{number}.geojson", SQUARES, "EPSG:4326", place, use=["Road", "lawn"] * 72
        )
    assert [category.name for category in read_boxes(tmp_path).classes] == ["roofs"]
    splits, _, _ = road_data.read_labels(tmp_path, LabelSettings(class_field="use"))
    assert [len(sample.mask.shapes) for sample in splits["train"]] == [72, 72]


def test_the_users_own_values_stay_and_a_collar_is_no_background(tmp_path):
    pixels = ground()
    pixels[:100] = 0
    save_raster(tmp_path / "a.tif", pixels, nodata=0)
    halves = [shapely.box(0, 100, SIDE, 300), shapely.box(0, 300, SIDE, SIDE)]
    for name, shapes, expected in (("full", halves, []), ("part", SQUARES[50:52], [(2, "background")])):
        data = cover_of(tmp_path / "a.tif", labels=[save_layer(tmp_path / f"{name}.gpkg", shapes, label=[0, 1])])
        assert [(item.id, item.name) for item in data.classes] == [*expected, (0, "0"), (1, "1")]


def test_world_files_equal_names_and_exact_copies_do_not_leak(tmp_path):
    for number in range(6):
        for kind, pixels in (
            ("images", ground()[:, 64 * number :][:128, :128]),
            ("masks", noise(128, 128)[..., 0] % 2),
        ):
            save_image(tmp_path / f"placed/{kind}/{number}.png", pixels)
            for name in (f"{number}.png", f"copy of {number}.png"):
                save_image(tmp_path / "twice" / kind / name, pixels)
        (tmp_path / f"placed/images/{number}.pgw").write_text(f"1\n0\n0\n-1\n{1000 + 64 * number}\n5000\n")
    parts = cover_of(tmp_path / "placed").parts
    assert stored_ground(parts.train).distance(stored_ground(parts.val)) > 8
    parts = cover_of(tmp_path / "twice", val_fraction=0.4).parts
    assert not {item.name[-5] for item in parts.train} & {item.name[-5] for item in parts.val}

    for number, site in enumerate("ab"):
        save_raster(
            tmp_path / f"sites/{site}/images/ortho.tif",
            ground() + number,
            transform=UTM["transform"] @ Affine.translation(9000 * number, 0),
        )
        (tmp_path / f"sites/{site}/images/ortho.txt").write_text(
            "".join(f"0 {x / SIDE} {y / SIDE} .02 .02\n" for x, y in CORNERS)
        )
    (tmp_path / "sites/data.yaml").write_text("train: [a/images, b/images]\nnames: [thing]")
    data = boxes_of(tmp_path / "sites")
    assert stored_ground(data.train).distance(stored_ground(data.val)) > 4


def test_fine_tuning_keeps_the_split_that_the_model_was_scored_on(tmp_path):
    save_raster(tmp_path / "data/a.tif", ground())
    save_layer(tmp_path / "data/a.gpkg", SQUARES)
    first = boxes_of(tmp_path / "data", labelled_area=save_layer(tmp_path / "part.gpkg", [shapely.box(0, 0, 400, 300)]))
    (tmp_path / "split.json").write_text(first.held_out.model_dump_json())
    assert boxes_of(tmp_path / "data").held_out != first.held_out
    assert boxes_of(tmp_path / "data", weights=str(tmp_path / "best.pt")).held_out == first.held_out


def test_a_labelled_area_limits_mask_files_and_label_files(tmp_path):
    area = save_layer(tmp_path / "part.gpkg", [shapely.box(0, 0, 400, 300)])
    far = {"transform": UTM["transform"] @ Affine.translation(5000, 0)}
    for name, place in (("a", {}), ("far", far)):
        save_raster(tmp_path / f"data/images/{name}.tif", ground(), **place)
        save_raster(tmp_path / f"data/masks/{name}.tif", (ground()[..., 0] > 200).astype(np.uint8), **place)
        (tmp_path / "boxes/labels").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"boxes/labels/{name}.txt").write_text("0 0.2 0.2 0.1 0.1")
    shutil.copytree(tmp_path / "data/images", tmp_path / "boxes/images")
    (tmp_path / "boxes/classes.txt").write_text("roof")
    settings = LabelSettings(labelled_area=area)
    for splits in (find_labelled(tmp_path / "data", settings), read_boxes(tmp_path / "boxes", settings).splits):
        [kept] = splits["train"]
        assert kept.path.name == "a.tif" and kept.area.bounds == pytest.approx((0, 0, 400, 300))
