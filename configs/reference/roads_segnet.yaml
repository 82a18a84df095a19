# SegNet from random weights, with binary cross-entropy.
base: roads_unet.yaml
model: segnet
loss: {bce: 1.0}
