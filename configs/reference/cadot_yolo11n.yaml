# The reference's first experiment: Ultralytics' default augmentation and a small network, with no balancing.
data: data/cadot
model: yolo11n
crop_size: 512
batch_size: 16
epochs: 300
patience: 20
optimizer: sgd
lr: 1.0e-2
momentum: 0.937
weight_decay: 5.0e-4
schedule: linear
warmup: 0.01
augment: {flips: true, turns: false, mosaic: 1.0, scale: 0.5, brightness: 0.4, saturation: 0.7, contrast: 0.0}
