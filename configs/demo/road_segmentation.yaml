# A small U-Net on generated scenes: about a minute on two CPU cores, with no download.
base: segmentation.yaml
loss: {bce: 1.0, dice: 1.0}
