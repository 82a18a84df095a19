# An ImageNet ResNet18 with a stem of stride 1. MSTAR's shadows all fall one way, so chips are not flipped or turned.
data: data/mstar
model: resnet18.a1_in1k
stem_stride: 1
chip_size: 64
crop_size: 56
sampling: balanced
epochs: 100
batch_size: 32
lr: 2.0e-3
weight_decay: 0.05
label_smoothing: 0.1
augment: {tilt: 12, scale: 0.05, gain: 0.25, speckle: 0.2, mix: central}
