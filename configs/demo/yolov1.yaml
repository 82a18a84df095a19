# A small YOLOv1 on generated scenes: a few minutes on two CPU cores, with no download.
data: generated:240
model: resnet18
weights: none
input_img_h: 192
input_img_w: 192
grid: 12
batch_size: 8
epochs: 16
max_minutes: 3
validate_every: 4
lr: 1.0e-3
clip_norm: 50
augment: {scale: 0.1, shift: 0.1, turns: true}
