"""Rasters in and GIS layers out, through the real commands."""

import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import rasterio.shutil
import shapely
import torch
from affine import Affine
from PIL import Image, ImageOps
from rio_cogeo import cog_validate

from common.data import imagery
from common.data.headers import read_headers
from common.inference import polygons
from common.inference.loading import StoredModel
from road_segmentation import centre_lines
from tests.helpers import UTM, overflight, read_band, real_data, save_image, save_raster, table
from tests.oracles import Oracle, ground, paint_red, save_card

BOX = (180, 150, 330, 280)
SCENE = paint_red(ground(420, 600), BOX)
EXPECTED = np.where(SCENE[..., 0] > 200, 7, 0)


@pytest.fixture(params=[np, torch], ids=["numpy", "torch"])
def predict(request, tmp_path, monkeypatch):
    def run(task, source, out, *flags, via=overflight, **facts):
        run.oracle = Oracle(task, request.param)
        monkeypatch.setattr(StoredModel, "backend", lambda self, pixels: run.oracle)
        checkpoint = save_card(tmp_path / "model.pt", task, **facts)
        return (
            via(task, "predict", "--checkpoint", checkpoint, "--input", source, "--out", tmp_path / out, *flags)
            or tmp_path / out
        )

    return run


def features(path, layer=0):
    meta, _, shapes, columns = pyogrio.raw.read(path, layer=layer)
    return shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True)), meta["crs"]


def boxes_in(path):
    return sorted([float(row[key]) for key in ("xmin", "ymin", "xmax", "ymax")] for row in table(path))


def test_the_class_raster_is_a_styled_cog_on_the_inputs_grid(predict, tmp_path):
    source = save_raster(tmp_path / "in.tif", np.tile(SCENE, (3, 2, 1)))
    out = predict("segmentation", source, "map.tif", "--confidence", "--areas")
    for path in (out, tmp_path / "map_confidence.tif"):
        assert cog_validate(path, strict=True)[0]
    with rasterio.open(out) as file:
        assert (file.crs, file.transform, file.nodata, file.dtypes) == (UTM["crs"], UTM["transform"], 255, ("uint8",))
        assert file.tags()["class_7"] == "red <&>" and file.colormap(1)[7][:3] != (0, 0, 0)
        np.testing.assert_array_equal(file.read(1), np.tile(EXPECTED, (3, 2)))
        assert set(np.unique(file.read(1, out_shape=(300, 300)))) == {0, 7} and file.overviews(1)
    np.testing.assert_array_equal(read_band(tmp_path / "map_confidence.tif")[:420, :600], np.where(EXPECTED, 80, 90))
    assert float(table(tmp_path / "map_areas.csv")[1]["area_m2"]) == pytest.approx(6 * 150 * 130 / 4 / 0.9996**2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.jp2", {"reversible": True, "quality": 100}),
        ("a.vrt", {}),
        ("a.tif", {"driver": "COG"}),
        ("a.bmp", {}),
    ],
)
def test_formats(predict, tmp_path, name, options):
    rasterio.shutil.copy(save_raster(tmp_path / "in.tif", SCENE), tmp_path / name, **options)
    np.testing.assert_array_equal(read_band(predict("segmentation", tmp_path / name, "map.png")), EXPECTED)


def test_a_wide_striped_file_keeps_its_pixels_and_mask(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(imagery, "_ROW_CACHE_BYTES", 0)
    source = save_raster(tmp_path / "in.tif", SCENE, mask=np.indices((420, 600))[1] > 9)
    np.testing.assert_array_equal(
        read_band(predict("segmentation", source, "map.tif"))[200], [255] * 10 + [*EXPECTED[200, 10:]]
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_as_viewers_show_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path / "a.jpg", SCENE, exif=exif, subsampling=0)
    with imagery.Scene(path, imagery.Reading()) as scene:
        np.testing.assert_allclose(scene.read()[0], np.array(ImageOps.exif_transpose(Image.open(path))), atol=3)


@pytest.mark.parametrize("flags", [(), ("--tta",)])
@pytest.mark.parametrize("shape", [(1, 1), (45, 20), (33, 700)])
def test_small_and_lopsided_clips(predict, tmp_path, shape, flags):
    box = [0, 0, max(shape[1] // 3, 1), max(shape[0] // 2, 1)]
    pixels = paint_red(ground(*shape), box)
    source = save_image(tmp_path / "in.png", pixels)
    np.testing.assert_array_equal(
        read_band(predict("segmentation", source, "map.png", *flags)) == 7, pixels[..., 0] > 200
    )
    np.testing.assert_allclose(
        boxes_in(predict("detection", source, "boxes.csv", *flags)), [box], atol=0.3 * bool(flags)
    )  # Views at other scales round.


def test_a_dense_tile_has_no_cap(predict, tmp_path):
    pixels = paint_red(ground(256, 256), *[(x, y, x + 2, y + 2) for x in range(0, 256, 4) for y in range(0, 256, 4)])
    assert len(table(predict("detection", save_image(tmp_path / "in.png", pixels), "boxes.csv"))) == 4096


@pytest.mark.parametrize("kind", ["nodata", "alpha", "internal", "external", "nan"])
def test_nodata_in_is_nodata_out(predict, tmp_path, kind):
    valid = np.indices((420, 600))[1] < 340
    pixels = paint_red(SCENE.copy(), (400, 10, 450, 60))
    pixels[:5, :5, 2] = 0  # One band at the nodata value is still data.
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "internal"):
        source = save_raster(
            tmp_path / "in.tif",
            **{
                "nodata": {"pixels": pixels * valid[..., None], "nodata": 0},
                "alpha": {"pixels": np.dstack([pixels, valid * np.uint8(255)]), "meanings": "red green blue alpha"},
                "nan": {"pixels": np.where(valid[..., None], pixels, np.nan).astype(np.float32)},
            }.get(kind, {"pixels": pixels, "mask": valid}),
        )
    flags = ("--stretch", 0, 255) * (kind == "nan")
    np.testing.assert_array_equal(
        read_band(predict("segmentation", source, "map.tif", *flags)), np.where(valid, EXPECTED, 255)
    )
    assert len(predict.oracle.seen) == 4  # Of six tiles, two are empty.
    assert boxes_in(predict("detection", source, "boxes.csv", *flags)) == [list(BOX)]


INFRARED = np.indices((420, 600))[1].astype(np.uint8) // 2


@pytest.mark.parametrize(
    ("pixels", "meanings", "flags", "facts"),
    [
        (SCENE[..., ::-1], "blue green red", (), {}),
        (np.dstack([SCENE, INFRARED]), "red green blue alpha", (), {}),
        (np.dstack([SCENE, INFRARED]), "red green blue undefined", (), {}),
        (np.dstack([INFRARED, SCENE]), "gray undefined undefined undefined", ("--bands", 2, 3, 4), {}),
        (np.dstack([INFRARED, SCENE]), "gray undefined undefined undefined", (), {"bands": (2, 3, 4)}),
        (SCENE * np.uint16(12) + 100, None, ("--stretch", 100, 3160), {}),
        (SCENE * np.uint16(12) + 100, None, (), {"stretch": [(100, 3160)]}),
        (SCENE, None, (), {"stretch": [(100, 3160)]}),
    ],
)
def test_bands_and_stretch(predict, tmp_path, pixels, meanings, flags, facts):
    source = save_raster(tmp_path / "in.tif", pixels, meanings, photometric="minisblack")
    np.testing.assert_array_equal(read_band(predict("segmentation", source, "map.tif", *flags, **facts)), EXPECTED)


@pytest.mark.parametrize(
    ("pixels", "facts", "option"),
    [
        (SCENE.astype(np.uint16), {}, "--stretch"),
        (SCENE.astype(np.float32) / 255, {}, "--stretch"),
        (SCENE.astype(np.float32) / 255, {"stretch": [(0, 3000)]}, "--stretch"),
        (SCENE[..., 0], {}, "--bands 1 1 1"),
        (np.dstack([SCENE, SCENE]), {}, "--bands"),
        (SCENE, {"pixel_size": (0.02, 0.02)}, "--pixel-size"),
    ],
)
def test_a_scene_that_the_model_cannot_take_names_the_option(predict, refusal, tmp_path, pixels, facts, option):
    assert option in predict("segmentation", save_raster(tmp_path / "in.tif", pixels), "map.tif", via=refusal, **facts)
    assert not (tmp_path / "map.tif").exists()


@pytest.mark.parametrize(("trained", "seen"), [(1.5, (160, 224, 3)), (0.3, (256, 256, 3))])
def test_another_pixel_size_is_resampled_and_written_on_the_own_grid(predict, tmp_path, capsys, trained, seen):
    valid = np.indices((420, 600))[1] < 551
    source, facts = save_raster(tmp_path / "in.tif", SCENE, mask=valid), {"pixel_size": (trained, trained)}
    labels = read_band(predict("segmentation", source, "map.tif", **facts))
    assert "Resampling" in capsys.readouterr().out and predict.oracle.seen[0] == seen
    np.testing.assert_array_equal(labels == 255, ~valid)
    assert (labels == EXPECTED)[valid].mean() > 0.997
    np.testing.assert_allclose(boxes_in(predict("detection", source, "boxes.csv", **facts)), [BOX], atol=1.01)
    np.testing.assert_array_equal(
        read_band(predict("segmentation", source, "map.tif", "--no-resample", **facts))[valid], EXPECTED[valid]
    )


PLACES = {
    "utm": UTM,
    "lon/lat": {"crs": "EPSG:4326", "transform": Affine(4e-6, 0, 10.123456, 0, -4e-6, 60.654321)},
    "rotated": {"crs": "EPSG:32631", "transform": UTM["transform"] @ Affine.rotation(30)},
    "web mercator": {"crs": "EPSG:3857", "transform": Affine(0.5, 0, 1e6, 0, -0.5, 8.4e6)},
    "feet": {"crs": "EPSG:2263", "transform": Affine(1, 0, 990_000, 0, -1, 200_000)},
    "no code": {"crs": "+proj=tmerc +lon_0=19.3 +k=0.9993 +x_0=1234 +ellps=GRS80", "transform": UTM["transform"]},
}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
@pytest.mark.parametrize("task", ["detection", "segmentation"])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_an_object_comes_back_at_its_place_with_its_true_area(predict, tmp_path, place, task, suffix):
    out = predict(task, save_raster(tmp_path / "in.tif", SCENE, **place), f"map.{suffix}")
    [shape], fields, crs = features(out)
    if suffix == "geojson":
        assert "crs" not in json.loads(out.read_text()) and shape.exterior.is_ccw
    else:
        assert pyproj.CRS(crs).equals(place["crs"])
    corners = shapely.get_coordinates(shape).T
    pixels = ~place["transform"] @ pyproj.Transformer.from_crs(crs, place["crs"], always_xy=True).transform(*corners)
    assert shapely.hausdorff_distance(shapely.Polygon(np.transpose(pixels)), shapely.box(*BOX)) < 0.01
    degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*corners)
    assert fields["area_m2"][0] == pytest.approx(
        abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*degrees)[0]), rel=1e-3
    )
    assert (fields["class_id"][0], fields["class_name"][0], fields["score"][0]) == (
        7,
        "red <&>",
        0.9 if task == "detection" else 0.8,
    )
    assert ElementTree.parse(out.with_suffix(".qml")).findall(".//category")[1].get("label") == "red <&>"


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
@pytest.mark.parametrize("task", ["detection", "segmentation", "road_segmentation"])
def test_nothing_found_is_a_valid_empty_layer(predict, tmp_path, task, suffix):
    assert len(features(predict(task, save_raster(tmp_path / "in.tif", ground(300, 300)), f"map.{suffix}"))[0]) == 0


def test_scenes_in_two_crs_share_a_layer(predict, tmp_path):
    save_raster(tmp_path / "in/a.tif", SCENE)
    save_raster(tmp_path / "in/b.tif", SCENE, **PLACES["lon/lat"])
    shapes, fields, crs = features(predict("detection", tmp_path / "in", "map.gpkg"))
    place = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*shapes[1].centroid.coords[0])
    assert place == pytest.approx(PLACES["lon/lat"]["transform"] @ (255, 215), abs=1e-7)
    assert fields["image"].tolist() == ["a.tif", "b.tif"]


def test_polygons_are_joined_across_blocks(predict, tmp_path, monkeypatch):
    red = np.random.default_rng(0).random((40, 50)).repeat(3, 0).repeat(3, 1) < 0.58
    source = save_raster(tmp_path / "in.tif", np.where(red[..., None], np.uint8([250, 20, 20]), np.uint8(30)))
    whole = features(predict("segmentation", source, "whole.gpkg"))[0]
    monkeypatch.setattr(polygons, "_BLOCK", 32)
    pieced, fields, _ = features(predict("segmentation", source, "pieced.gpkg"))
    assert shapely.is_valid(pieced).all() and shapely.area(pieced).sum() == red.sum() / 4
    assert sorted(shapely.to_wkt(shapely.normalize(pieced))) == sorted(shapely.to_wkt(shapely.normalize(whole)))
    np.testing.assert_allclose(fields["area_m2"], shapely.area(pieced), rtol=1e-3)


@pytest.mark.parametrize("block", [100, 2048])
def test_centre_lines_meet_at_junctions_and_have_true_lengths(predict, tmp_path, monkeypatch, block):
    monkeypatch.setattr(centre_lines, "_BLOCK", block)
    pixels = paint_red(ground(420, 600), (0, 190, 600, 211), (290, 0, 311, 200), (100, 211, 110, 216))
    pixels[199:202, 450:453] = 0
    out = predict("road_segmentation", save_raster(tmp_path / "in.tif", pixels), "map.gpkg")
    lines, fields, _ = features(out, "centre_lines")
    assert sorted(fields["length_m"]) == pytest.approx([100, 150, 150], abs=2)
    assert shapely.intersection_all(lines).distance(shapely.Point(UTM["transform"] @ (300.5, 200.5))) < 1.5
    assert fields["score"] == pytest.approx([0.8] * 3, abs=0.01)
    assert len(features(out, "classes")[0]) == 1 and pyogrio.read_info(out, "layer_styles")["features"] == 2


def test_a_road_along_the_edge_has_a_centre_line(predict, tmp_path):
    source = save_raster(tmp_path / "in.tif", paint_red(ground(300, 400), (0, 0, 400, 21)))
    assert features(predict("road_segmentation", source, "map.gpkg"), "centre_lines")[1]["length_m"] == pytest.approx(
        [200], abs=2
    )


def test_an_interrupted_run_leaves_nothing_and_keeps_the_earlier_result(predict, tmp_path, monkeypatch):
    source = save_raster(tmp_path / "in.tif", SCENE)
    earlier, call = predict("segmentation", source, "out/map.tif").read_bytes(), Oracle.__call__

    def interrupt(self, tiles):
        if len(self.seen) > 3:
            raise KeyboardInterrupt
        return call(self, tiles)

    monkeypatch.setattr(Oracle, "__call__", interrupt)
    with pytest.raises(SystemExit):
        predict("segmentation", source, "out/map.tif", "--polygons", "--confidence")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [earlier]


def test_the_users_own_style_is_left_alone(predict, tmp_path):
    (tmp_path / "ortho.qml").write_text("<qgis/>")
    out = predict("detection", save_raster(tmp_path / "ortho.tif", SCENE), "ortho.gpkg")
    assert (tmp_path / "ortho.qml").read_text() == "<qgis/>" and pyogrio.read_info(out, "layer_styles")["features"] == 1


def test_what_would_destroy_or_mislead_is_refused(predict, refusal, tmp_path):
    source = save_raster(tmp_path / "in/a.tif", SCENE)
    assert "overwrite the input" in predict("segmentation", source, "in/a.tif", via=refusal)
    assert "overwrite the input" in predict("segmentation", source, "in", via=refusal)
    assert "no georeference" in predict("detection", save_image(tmp_path / "b.png", SCENE), "b.geojson", via=refusal)
    pyogrio.raw.write(tmp_path / "mine.gpkg", None, [np.arange(2)], ["id"], layer="survey")
    assert "survey" in predict("detection", source, "mine.gpkg", via=refusal)


@pytest.mark.parametrize(
    ("name", "flags", "empty"),
    [
        ("naip_trees/images/bishop_2020_0.tif", (), (0, 0)),
        ("deepforest/australia.tif", (), (0, 0.2)),
        ("rasterio/all-nodata.tif", ("--stretch", 0, 3000), (1, 1)),
        ("rasterio/alpha.tif", (), (0.01, 0.99)),
        ("rasterio/rotated.tif", ("--bands", 1, 1, 1), (0, 0)),
        ("solaris/road_mask_input.tif", ("--bands", 1, 1, 1, "--stretch", 0, 2047), (0, 0)),
        *(
            (f"rio-tiler/201404_13SED190110_201404_0x1500m_CL_1_{kind}.tif", (), (0.01, 0.9))
            for kind in ("alpha", "mask", "nodata")
        ),
    ],
)
def test_real_rasters(predict, name, flags, empty):
    source = real_data(f"georasters/{name}")
    with (
        rasterio.open(predict("segmentation", source, "map.tif", "--polygons", *flags)) as ours,
        rasterio.open(source) as theirs,
    ):
        assert (ours.shape, ours.crs, ours.transform) == (theirs.shape, theirs.crs, theirs.transform)
        assert empty[0] <= (ours.read(1) == 255).mean() <= empty[1]


@pytest.mark.parametrize("out", ["!site.gpkg", "a;b.gpkg", "!work/a.geojson"])
def test_a_path_that_would_be_taken_for_another_is_refused(predict, tmp_path, refusal, out):
    assert '"!" or ";"' in predict("detection", save_raster(tmp_path / "a.tif", SCENE), out, via=refusal)


def test_a_geopackage_that_is_being_edited_is_kept(predict, tmp_path, refusal):
    source = save_raster(tmp_path / "a.tif", SCENE)
    with closing(sqlite3.connect(predict("detection", source, "a.gpkg"))) as editor:
        editor.executescript("PRAGMA journal_mode=WAL; UPDATE gpkg_contents SET description = 'mine'")
        assert "open in another program" in predict("detection", source, "a.gpkg", via=refusal)


def test_the_alpha_band_of_signed_values_is_a_mask(predict, tmp_path):
    alpha = np.where(np.arange(600) < 100, 0, 32767)[None].repeat(420, 0)
    source = save_raster(tmp_path / "a.tif", np.dstack([SCENE, alpha]).astype(np.int16), "red green blue alpha")
    mapped = read_band(predict("segmentation", source, "map.tif", "--stretch", 0, 255))
    np.testing.assert_array_equal(mapped, np.where(alpha, EXPECTED, 255))


@pytest.mark.parametrize("names", ["a.jpg a.jpgw", "a.jpg a.JGW", "a.jpeg a.jgw", "A.PNG A.PGW", "a.bmp a.bpw"])
def test_a_changed_world_file_is_noticed(tmp_path, names):
    image, world = (tmp_path / name for name in names.split())
    save_image(image, SCENE)
    for east in (1000, 2000):
        world.write_text(f"1\n0\n0\n-1\n{east + 0.5}\n0\n")
        assert read_headers([image])[0].grid.transform.c == east


def mosaic_of(path, source, *types):
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{band}"><SimpleSource><SourceBand>{band}</SourceBand>'
        f'<SourceFilename relativeToVRT="1">{source.name}</SourceFilename></SimpleSource></VRTRasterBand>'
        for band, kind in enumerate(types or ["Byte"] * 3, 1)
    )
    path.write_text(f'<VRTDataset rasterXSize="600" rasterYSize="420">{bands}</VRTDataset>')
    return path


def test_mosaics_may_be_nested_and_linked_but_not_of_mixed_types(predict, tmp_path, refusal):
    source = save_raster(tmp_path / "in/a.tif", SCENE)
    link = tmp_path / "link.vrt"
    link.symlink_to(mosaic_of(tmp_path / "in/outer.vrt", mosaic_of(tmp_path / "in/inner.vrt", source)))
    assert boxes_in(predict("detection", link, "a.csv")) == [list(BOX)]
    assert source in imagery.with_companions([link])
    mixed = mosaic_of(tmp_path / "in/mixed.vrt", source, "Byte", "Byte", "Float32")
    assert "different types" in predict("detection", mixed, "b.csv", via=refusal)
