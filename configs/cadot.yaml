# YOLO11m from COCO weights. Seen from above, every flip and quarter turn of a scene is as likely as any other.
data: data/cadot
model: yolo11m
weights: pretrained
crop_size: 512
epochs: 100
batch_size: 16
lr: 1.0e-3
backbone_lr_factor: 0.3
weight_decay: 0.05
schedule: linear
class_gain: 1.5
repeat_below: 0.3
augment:
  flips: true
  turns: true
  mosaic: 0.3
  scale: 0.25
  paste: 2
# A CPU is bound by arithmetic, and learns more from many small steps than from a few large ones.
on_cpu: {crop_size: 320, batch_size: 2, lr: 1.5e-3, freeze_to_stride: 4}
