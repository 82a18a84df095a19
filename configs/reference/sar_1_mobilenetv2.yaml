# The first row of the reference's ablation. Each next row changes one thing.
data: data/mavoc
model: mobilenetv2
stem_stride: 2
fresh_stem: true
chip_size: 64
crop_size: 56
sampling: under
class_limit: 1400
optimizer: sgd
lr: 1.0e-3
momentum: 0.9
weight_decay: 1.0e-3
batch_size: 30
epochs: 300
schedule: constant
warmup: 0.0
average_decay: 0.0
clip_norm: none
augment: {flips: true, turns: true}
