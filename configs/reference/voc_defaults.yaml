# The reference project's defaults: Adam at 2e-5 with no decay, on the paper's network.
data: data/voc
model: darknet24
head: connected
weights: none
grid: 7
boxes_per_cell: 2
optimizer: adam
lr: 2.0e-5
batch_size: 16
weight_decay: 0.0
epochs: 135
schedule: constant
warmup: 0.0
average_decay: 0.0
clip_norm: none
augment: {scale: 0.2, shift: 0.2, brightness: 0.4, saturation: 0.4, contrast: 0.0, tint: 0.0}
