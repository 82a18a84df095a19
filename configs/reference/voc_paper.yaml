# The paper's schedule: 75, 30 and 30 epochs at 1e-2, 1e-3 and 1e-4, on the training and validation splits together.
# The paper pretrains its backbone on ImageNet, and those weights are not available here; --model resnet50 has some.
base: voc_defaults.yaml
weights: pretrained
merge_val: true
val_fraction: 0.03
optimizer: sgd
nesterov: false
momentum: 0.9
lr: 1.0e-2
weight_decay: 5.0e-4
accumulate: 4
schedule: step
milestones: [0.556, 0.778]
warmup: 0.02
clip_norm: 10
