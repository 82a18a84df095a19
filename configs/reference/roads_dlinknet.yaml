# D-LinkNet on an ImageNet ResNet34, with squared Dice.
base: roads_unet.yaml
model: dlinknet34
weights: pretrained
