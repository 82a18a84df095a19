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
repeat_below: 0.2
augment:
  flips: true
  turns: true
  mosaic: 1.0
  scale: 0.25
