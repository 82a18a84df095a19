import json
import shutil

import numpy as np
import pytest
from PIL import Image

from common.data.labels.formats import read_boxes
from common.data.splits import find_data
from common.settings.data import LabelSettings
from tests.helpers import TINY_DETECTOR, coco_set, noise, overflight, real_data, save_image


def contents(root, ids=True, **settings):
    dataset = read_boxes(find_data(str(root), "detection"), LabelSettings(**settings))
    return {
        (split, image.path.name, image.id if ids else None): sorted(
            (dataset.classes[label].name, dataset.classes[label].id if ids else None, box, bool(crowd))
            for label, box, crowd in zip(image.labels, image.boxes.round(5).tolist(), image.crowd, strict=True)
        )
        for split, images in dataset.splits.items()
        for image in images
    }


def test_coco_keeps_its_ids_and_drops_the_empty_parent(tmp_path):
    assert [(item.id, item.name) for item in read_boxes(coco_set(tmp_path)).classes] == [(3, "café"), (12, "boat")]
    assert contents(tmp_path)["val", "valid 0.png", 10] == [
        ("boat", 12, [70, 40, 96.5, 64], False),
        ("café", 3, [4.25, 8, 24.25, 38.5], False),
    ]


@pytest.mark.parametrize("through", ["yolo", "voc", "csv"])
def test_converting_there_and_back_loses_nothing(tmp_path, through):
    source = coco_set(tmp_path / "source")
    save_image(source / "test/unlabelled.png", noise())
    overflight("convert", source, tmp_path / "between", "--to", through)
    overflight("convert", tmp_path / "between", tmp_path / "back", "--to", "coco")
    has_ids = through == "yolo"
    assert contents(tmp_path / "back", has_ids) == contents(source, has_ids)
    assert (tmp_path / "back/test/unlabelled.png").exists()


def test_cadot_survives_yolo(tmp_path):
    overflight("convert", real_data("cadot"), tmp_path / "yolo", "--to", "yolo")
    assert contents(tmp_path / "yolo") == contents(real_data("cadot"))


@pytest.mark.parametrize("labels", ["coco_format_v1", "coco_format_v2", "cvat_format", "yolo_format"])
def test_one_real_set_reads_alike_in_each_format(labels):
    source = real_data("voc100")
    voc = contents(source, ids=False)
    other = contents(source / "JPEGImages", ids=False, labels=[source / "other_formats/gts" / labels])
    assert voc.keys() == other.keys() and len(voc) == 100
    for key, objects in voc.items():
        assert [item[0] for item in objects] == [item[0] for item in other[key]]
        np.testing.assert_allclose([item[2] for item in objects], [item[2] for item in other[key]], atol=1.01)


def flat_set(root, name, text):
    for image in ("pâté 1.JPG", "b.png"):
        save_image(root / image, noise(50, 100))
    (root / ".DS_Store").write_bytes(b"\0\1")
    (root / name).write_text(text, newline="")
    return root


VOC = """<annotation><filename>other.jpg</filename><object><name>car</name>
<bndbox><xmin>11.5</xmin><ymin>21</ymin><xmax>40</xmax><ymax>45</ymax></bndbox></object></annotation>"""
CVAT = """<annotations><image name="photos/pâté 1.JPG" width="100" height="50">
<polygon label="car" points="10.5,20;40,30;20,45"/></image></annotations>"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\npâté 1.JPG,100,50,car,10.5,20,40,45\n"),
        (
            "a.CSV",
            "\ufeffImage Path;XMin;YMin;XMax;YMax;Label\r\n\r\n"
            "C:\\me\\pa\u0302te\u0301 1.jpg;10,5;20;40;45; car\r\n;;;;;\r\n",
        ),
        ("a.csv", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncar,10.5,20,29.5,25,pâté 1.JPG"),
        ("a.csv", 'pâté 1.JPG,"10,5",20,40,45,car'),
        ("pâté 1.csv", "x1\ty1\tx2\ty2\tclass\n10.5\t20\t40\t45\tcar"),
        ("pâté 1.XML", VOC),
        ("annotations.xml", CVAT),
        ("a.xml", CVAT.replace("polygon", 'ellipse cx="25.25" cy="32.5" rx="12.5" ry="14.75" rotation="90"')),
    ],
)
def test_tables_and_loose_xml_as_tools_save_them(tmp_path, name, text):
    assert contents(flat_set(tmp_path, name, text), ids=False) == {
        ("train", "pâté 1.JPG", None): [("car", None, [10.5, 20, 40, 45], False)]
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,class,x,y,w,h\nb.png,car,10,10,5,5", "where its boxes begin"),
        ("file,class,xmin,ymin,xmax,ymax\nb.png,car,.1,.1,.5,.5", "fractions"),
        ("file,class,xmin,ymin,xmax,ymax\nb.png,car,1,1,five,5", "row 2"),
        ("file,class,xmin,ymin,xmax,ymax\nb.png,car,1,5,1,5,9,5,9,5", "row 2"),
        ("file,class,xmin,ymin,xmax,ymax\nb.png,car,,1,5,5", "row 2"),
        ("file,class,xmin,ymin,xmax,ymax\nb.png,,1,1,5,5", "no class"),
        ("file,class,xmin,ymin,xmax,ymax\nc.png,car,1,1,5,5", "c.png"),
    ],
)
def test_unclear_tables(tmp_path, refusal, text, expected):
    message = refusal("convert", flat_set(tmp_path / "a", "a.csv", text), tmp_path / "b", "--to", "coco")
    assert "a.csv" in message and expected in message


@pytest.mark.parametrize(("names", "folder"), [("classes.txt", "labels"), ("obj.names", "images")])
def test_yolo_from_label_studio_and_cvat_with_an_empty_file(tmp_path, names, folder):
    flat_set(tmp_path / "images", "notes.txt", "Flown in May")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / names).write_text("\ufeffcar\r\n\r\n")
    (tmp_path / folder / "pa\u0302te\u0301 1.TXT").write_text("0 0.5 0.5 0.2 0.4")
    (tmp_path / folder / "b.txt").touch()
    assert list(contents(tmp_path, ids=False).values()) == [[], [("car", None, [40, 15, 60, 35], False)]]


def test_names_that_differ_only_in_case_are_one_class(tmp_path):
    rows = "".join(f"b.png,{name},1,1,5,{5 + at}\n" for at, name in enumerate(["CAR", "Car", "Car ", "van"]))
    assert [
        item.name for item in read_boxes(flat_set(tmp_path, "a.csv", f"file,class,x1,y1,x2,y2\n{rows}")).classes
    ] == ["Car", "van"]


def test_yolo_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classes.txt").write_text("a\nb")
    for number in range(2):
        save_image(tmp_path / f"{number}.jpg", noise())
        (tmp_path / f"{number}.txt").write_text(f"{number} .5 .5 .2 .2")
    assert [objects[0][0] for objects in contents(".").values()] == ["a", "b"]


def test_yolo_output_has_no_second_images_folder_to_mislead_ultralytics(tmp_path):
    overflight("convert", find_data("generated:2", "detection"), tmp_path / "yolo", "--to", "yolo")
    assert (tmp_path / "yolo/images/train/train_0000.tif").exists() and (
        tmp_path / "yolo/labels/train/train_0000.txt"
    ).exists()


def test_convert_leaves_a_full_folder_alone(tmp_path, refusal):
    assert "not empty" in refusal("convert", coco_set(tmp_path), tmp_path, "--to", "yolo")


def test_coco_as_people_save_it(tmp_path):
    def untidy(document):
        document["categories"][1]["name"] = "cafe\u0301 "
        for image in document["images"]:
            image["id"], image["file_name"] = float(image["id"]), f"C:\\Users\\photos\\{image['file_name']}"
        for annotation in document["annotations"]:
            annotation.update({key: str(annotation[key]) for key in ("image_id", "category_id")})

    root = coco_set(tmp_path / "zip" / "my set", untidy)
    save_image(tmp_path / "zip/__MACOSX/._a.png", noise())
    for path in root.rglob("*.json"):
        path.write_text("\ufeff" + path.read_text())
    assert contents(tmp_path / "zip") == contents(coco_set(tmp_path / "clean"))


def test_the_standard_coco_layout_with_splits_numbered_differently(tmp_path):
    clean, root = coco_set(tmp_path / "clean"), tmp_path / "standard"
    (root / "annotations").mkdir(parents=True)
    for split, name in (("train", "train2017"), ("valid", "val2017")):
        shutil.copytree(clean / split, root / name, ignore=shutil.ignore_patterns("*.json"))
        document = json.loads((clean / split / "_annotations.coco.json").read_text())
        if split == "valid":
            for entry in document["categories"][1:]:
                entry["id"] = 15 - entry["id"]
            for entry in document["annotations"]:
                entry["category_id"] = 15 - entry["category_id"]
        (root / f"annotations/instances_{name}.json").write_text(json.dumps(document))
    assert contents(root) == contents(clean)


def yolo_set(root, rows):
    for split in ("train", "valid"):
        save_image(root / split / "images/a.JPG", noise(50, 100))
        (root / split / "labels").mkdir()
        (root / split / "labels/a.txt").write_text(rows)
    (root / "data.yaml").write_text("train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [car]")
    return root


def test_roboflow_yolo_with_a_polygon_row(tmp_path):
    yolo_set(tmp_path, "\ufeff0 0.5 0.5 0.2 0.4\r\n\r\n0 0.1 0.1 0.3 0.1 0.2 0.6 \r\n")
    assert [item[2] for item in contents(tmp_path)["val", "a.JPG", 0]] == [[10, 5, 30, 30], [40, 15, 60, 35]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("0 0,5 0,5 0,2 0,2", "line 1"),
        ("\n1 .5 .5 .2 .2", "line 2: class 1"),
        ("0 50 20 10 10", "not pixels"),
        ("0 .5 .5 -.2 .2", "negative"),
    ],
)
def test_bad_yolo_rows(tmp_path, refusal, rows, expected):
    message = refusal(*TINY_DETECTOR, "--data", yolo_set(tmp_path, rows), "--out", tmp_path / "run")
    assert "a.txt" in message and expected in message


def turn_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(path, noise(64, 96), format="JPEG", exif=exif)


def truncate(path):
    save_image(path, noise(64, 96), format="JPEG")
    path.write_bytes(path.read_bytes()[:2000])


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda path: path.unlink(), "not there"),
        (lambda path: path.write_text("not an image"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "damaged"),
        (truncate, "damaged"),
        (lambda path: save_image(path, noise(32, 48)), "is 48x32, but its labels are for 96x64"),
        (turn_by_exif, "EXIF"),
    ],
)
def test_a_bad_image_is_named_before_training(tmp_path, refusal, damage, expected):
    damage(coco_set(tmp_path / "data") / "valid/valid 1.png")
    message = refusal(*TINY_DETECTOR, "--data", tmp_path / "data", "--out", tmp_path / "run")
    assert "valid 1.png" in message and expected in message
    assert not (tmp_path / "run").exists()


def test_a_yolo_label_without_its_image(tmp_path, refusal):
    (yolo_set(tmp_path, "0 .5 .5 .2 .2") / "train/labels/gone.txt").write_text("0 .5 .5 .2 .2")
    assert "gone.txt" in refusal(*TINY_DETECTOR, "--data", tmp_path, "--out", tmp_path / "run")


def test_missing_data_names_the_set_up_and_the_demo(tmp_path, refusal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = refusal("detection", "train")
    assert "bash detection/setup.sh" in message and "configs/demo/detection.yaml" in message
