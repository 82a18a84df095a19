# The reference's road recipe, with its augmentation done on the device. 416 px holds a whole training image.
data: data/roads
model: unet
unet_width: 64
weights: none
loss: {squared_dice: 1.0}
rare_boost: 0.0
crop_size: 416
tile_size: 640
batch_size: 16
epochs: 50
optimizer: adam
lr: 3.0e-4
weight_decay: 0.0
schedule: constant
warmup: 0.0
average_decay: 0.0
clip_norm: none
augment: {any_angle: true, scale: 0.0, saturation: 0.0, tint: 0.0, noise: 0.08}
