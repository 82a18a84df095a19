# The reference's final land-cover recipe. Its batch of 128 is eight passes of 16, which fit a T4.
data: data/landcoverai
model: efficientnet_b0.ra_in1k
decoder: unet
decoder_width: 256
loss: {dice: 0.5, focal: 0.5}
focal_gamma: 2.0
class_weight_power: 1.0
rare_boost: 0.0
crop_size: 512
tile_size: 512
overlap: 64
batch_size: 16
accumulate: 8
epochs: 30
optimizer: adam
lr: 5.0e-5
weight_decay: 0.0
schedule: plateau
plateau_patience: 3
patience: 6
warmup: 0.0
average_decay: 0.0
clip_norm: none
augment: {any_angle: false, scale: 0.0, saturation: 0.0, tint: 0.0}
