import itertools

import numpy as np
import pytest
import torch

import overflight as api
from common.backbones import early_parameters
from common.boxes import from_centred, iou
from common.card import ModelCard
from common.data.labels.dataset import categories
from common.data.labels.formats import read_boxes
from common.data.splits import find_data
from common.display.demo import analyse
from common.training.box_data import load_box_data
from tests.helpers import coco_set, metrics, noise, overflight, real_data, save_image, table
from yolov1.config import TrainConfig
from yolov1.data import GridBatches, apply_views
from yolov1.loss import encode, yolo_loss
from yolov1.models import build_network, decode


def network_of(model, head, size, grid=7, boxes=2):
    shape = {"head": head, "grid": grid, "boxes_per_cell": boxes, "dropout": 0.5}
    classes = categories((number, str(number)) for number in range(20))
    return build_network(ModelCard(task="yolov1", model=model, architecture=shape, classes=classes, input_size=size))


def test_early_layers_can_be_frozen():
    backbone = network_of("resnet18", "convolutional", (64, 64)).backbone
    assert [len(early_parameters(backbone, stride)) for stride in (0, 4, 8)] == [0, 15, 30]


def test_the_papers_network():
    with torch.device("meta"):
        network = network_of("darknet24", "connected", (448, 448))
    assert sum(isinstance(module, torch.nn.Conv2d) for module in network.modules()) == 24
    assert sum(parameter.numel() for parameter in network.parameters()) / 1e6 == pytest.approx(271.7, abs=0.05)


@pytest.mark.parametrize(
    ("model", "head"), [("darknet19", "connected"), ("darknet24", "convolutional"), ("resnet34", "convolutional")]
)
def test_any_grid_and_a_non_square_input(model, head):
    network, images = network_of(model, head, (64, 96), grid=5, boxes=3), torch.rand(2, 3, 64, 96)
    assert network(images).shape == (2, 5, 5, 35)
    assert network.eval()(images).shape == (2, 24, 75)


def test_the_loss_worked_by_hand():
    target = encode(np.array([[0.125, 0.125, 0.375, 0.375]]), np.array([1]), 2)
    assert target[0, 0].tolist() == [1, 0.5, 0.5, 0.5, 0.5, 1]
    cells = torch.zeros(1, 2, 2, 12)
    # The second box has 64% of the object's width; the first is far too small.
    cells[0, 0, 0] = torch.tensor([0.5, 0.5, 0.1, 0.1, 0.2, 0.5, 0.5, 0.4, 0.5, 0.54, 0.3, 0.9])
    cells[0, 1, 1, 4] = 0.4
    expected = 5 * 0.1**2 + (0.64 - 0.54) ** 2 + 0.5 * (0.2**2 + 0.4**2) + 0.3**2 + 0.1**2
    assert yolo_loss(cells, torch.from_numpy(target)[None], 2).item() == pytest.approx(expected)


def loss_by_loops(cells, targets, boxes_per_cell):
    total, grid = 0, cells.shape[1]
    for image, row, column in itertools.product(range(len(cells)), range(grid), range(grid)):
        cell, (has_object, *truth, label) = cells[image, row, column], targets[image, row, column]
        boxes = cell[: 5 * boxes_per_cell].view(-1, 5)
        rows = np.array([truth, *boxes[:, :4].tolist()])
        corners = from_centred(np.hstack([(rows[:, :2] + (column, row)) / grid, rows[:, 2:] ** 2]))
        overlaps = iou(corners[1:], corners[0])
        for index, box in enumerate(boxes):
            if has_object and index == overlaps.argmax():
                total += 5 * sum((box[part] - truth[part]) ** 2 for part in range(4)) + (box[4] - overlaps[index]) ** 2
            else:
                total += 0.5 * box[4] ** 2
        for number, probability in enumerate(cell[5 * boxes_per_cell :] if has_object else []):
            total += (probability - int(number == label)) ** 2
    return total / len(cells)


def test_the_loss_equals_a_plain_loop_in_value_and_gradient():
    rng = np.random.default_rng(0)
    targets = np.stack(
        [encode(from_centred(rng.uniform(0.2, 0.8, (n, 4))), rng.integers(3, size=n), 4) for n in (6, 0, 3)]
    )
    cells = torch.tensor(rng.uniform(-0.2, 1, (3, 4, 4, 18)), dtype=torch.float32, requires_grad=True)
    ours, plain = yolo_loss(cells, torch.from_numpy(targets), 3), loss_by_loops(cells, targets, 3)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, cells)[0] for loss in (ours, plain)))


def test_decoding_undoes_encoding_and_a_shared_cell_keeps_its_first_object():
    boxes = np.array([[0.6, 0.1, 0.9, 0.3], [0.62, 0.12, 0.92, 0.3]])
    target = torch.from_numpy(encode(boxes, np.array([0, 0]), 3))[None]
    output = decode(torch.cat([target[..., 1:5], target[..., :1], target[..., :1]], -1), 1, (100, 200))[0].T
    np.testing.assert_allclose(from_centred(output[output[:, 4] > 0, :4].numpy()), [[120, 10, 180, 30]], atol=1e-4)


def voc_set(root, year="VOC2007", stems="ab"):
    folder = root / "VOCdevkit" / year
    (folder / "Annotations").mkdir(parents=True)
    box = "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>40</ymax></bndbox>"
    for stem in stems:
        pixels = np.zeros((64, 128, 3), np.uint8)
        pixels[10:40, 20:60] = 255
        save_image(folder / f"JPEGImages/{stem}.png", pixels)
        (folder / f"Annotations/{stem}.xml").write_text(
            f"<annotation><object><name>person</name><part><name>hand</name>{box}</part>{box}</object></annotation>"
        )
    (folder / "ImageSets/Main").mkdir(parents=True)
    for split, stem in zip(("train", "val"), stems, strict=True):
        (folder / f"ImageSets/Main/{split}.txt").write_text(f"{stem}\r\n")
    return root


def test_two_years_behind_a_link_without_body_parts(tmp_path):
    (tmp_path / "link").symlink_to(voc_set(voc_set(tmp_path / "real"), "VOC2012", "cd"))
    dataset = read_boxes(find_data(str(tmp_path / "link"), "yolov1"))
    assert [category.name for category in dataset.classes] == ["person"]
    assert [(image.name, image.boxes.tolist()) for image in dataset.splits["val"]] == [
        (name, [[20, 10, 60, 40]]) for name in ("b.png", "d.png")
    ]


def test_boxes_sit_on_their_objects(tmp_path):
    plain = {"turns": True, "brightness": 0, "contrast": 0}
    config = TrainConfig(data=str(voc_set(tmp_path)), model="resnet18", augment=plain)
    batches = GridBatches(load_box_data(config, "yolov1", (96, 64)), config)
    batch, objects = batches.draw(np.random.default_rng(0), np.zeros(40, int))
    for image, (boxes, _) in zip(apply_views(batch, config.augment), objects, strict=True):
        rows, columns = np.nonzero(image[0].numpy() > 0.6)
        for box in boxes * (64, 96, 64, 96):
            np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1.1)
    assert sum(len(boxes) for boxes, _ in objects) > 30


def test_objects_that_share_a_cell_are_counted(tmp_path):
    config = TrainConfig(data=str(coco_set(tmp_path)), model="resnet18", grid=1)
    assert GridBatches(load_box_data(config, "yolov1", (64, 64)), config).lost_objects() == (1, 3)


def test_real_sets():
    assert sum(image.crowd.sum() for image in read_boxes(real_data("voc100")).splits["train"]) == 38
    assert {split: len(images) for split, images in read_boxes(real_data("bccd")).splits.items()} == {
        "train": 205,
        "val": 87,
        "test": 72,
    }


def test_it_learns_and_predicts_in_the_images_own_pixels(yolov1, tmp_path):
    checkpoint, data = ("--checkpoint", yolov1 / "best.pt"), find_data("generated:40", "yolov1")
    overflight("yolov1", "evaluate", *checkpoint, "--data", data, "--backend", "torch", "--out", tmp_path)
    scores = metrics(tmp_path)
    assert scores["voc07_map"] == pytest.approx(metrics(yolov1)["voc07_map"], abs=0.002)
    assert scores["per_class"]["building"]["voc12_ap"] > 0.1
    overflight(
        "yolov1", "predict", *checkpoint, "--input", data / "val", "--out", tmp_path / "out", "--format", "csv", "--tta"
    )
    assert max(float(row["xmax"]) for path in (tmp_path / "out/images").iterdir() for row in table(path)) > 200
    assert len(list((tmp_path / "out/overlays/images").iterdir())) == 8
    shown = analyse(
        api.load(yolov1 / "best.pt", backend="torch"), save_image(tmp_path / "a.png", noise(50, 300)), 0.2, tmp_path
    )
    assert shown.overlay.shape == (50, 300, 3)


def test_offline_copies_train(tmp_path):
    overflight("yolov1", "augment", "--data", voc_set(tmp_path / "voc"), "--copies", 2, "--out", tmp_path / "more")
    splits = read_boxes(tmp_path / "more").splits
    assert [image.name for image in splits["train"] + splits["val"]] == ["a.png", "a.aug1.png", "a.aug2.png", "b.png"]
    overflight("yolov1", "augment", "--data", tmp_path / "voc", "--preview", "--out", tmp_path / "sheet")
    assert (tmp_path / "sheet/preview.jpg").exists()
