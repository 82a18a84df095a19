# Central CutMix in its place.
base: sar_2_cutmix.yaml
augment: {mix: central}
