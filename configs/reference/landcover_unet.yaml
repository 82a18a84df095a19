# The reference's baseline: a U-Net of widths 32 to 512 from random weights, with plain cross-entropy.
base: landcover_b0_dice_focal.yaml
model: unet
unet_width: 32
weights: none
loss: {cross_entropy: 1.0}
class_weight_power: 0.0
