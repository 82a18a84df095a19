# EfficientNet-B0 with class-weighted cross-entropy.
base: landcover_b0_dice_focal.yaml
loss: {cross_entropy: 1.0}
