# A small U-Net on generated scenes: about a minute on two CPU cores, with no download.
data: generated:60
model: unet
unet_width: 16
weights: none
crop_size: 96
batch_size: 8
epochs: 8
validate_every: 4
lr: 5.0e-3
