# Adds ordinary CutMix.
base: sar_1_mobilenetv2.yaml
augment: {mix: cutmix}
