# NL-LinkNet on an ImageNet ResNet34, with squared Dice.
base: roads_unet.yaml
model: nllinknet34
weights: pretrained
