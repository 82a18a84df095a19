# A small detector on generated scenes: a few minutes on two CPU cores, with no download.
data: generated:240
model: yolo11n
weights: none
crop_size: 128
epochs: 16
max_minutes: 2
validate_every: 4
batch_size: 16
lr: 4.0e-3
augment:
  mosaic: 0.0
  scale: 0.15
