# MobileNetV3-Large in place of V2.
base: sar_3_central_cutmix.yaml
model: mobilenetv3_large
