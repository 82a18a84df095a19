# An ImageNet-22k ConvNeXt-T, which learns a class from a dozen chips far better than a ResNet does.
# MSTAR's shadows all fall upwards. Mirroring keeps that, and shows a vehicle from a new angle; turning does not.
data: data/mstar
model: convnext_tiny.fb_in22k_ft_in1k
stem_stride: 4
chip_size: 64
crop_size: 64
sampling: balanced
epochs: 60
batch_size: 32
lr: 3.0e-4
weight_decay: 0.05
label_smoothing: 0.1
augment: {flips: true, shift: 2, tilt: 12, scale: 0.05, gain: 0.25, speckle: 0.2, mix: central}
