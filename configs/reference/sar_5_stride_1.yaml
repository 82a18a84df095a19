# A stem of stride 1.
base: sar_4_mobilenetv3.yaml
stem_stride: 1
