# The reference's six rows, one after another.
base: sar_1_mobilenetv2.yaml
variants:
  1_mobilenetv2: {}
  2_cutmix: {augment.mix: cutmix}
  3_central_cutmix: {augment.mix: central}
  4_mobilenetv3: {augment.mix: central, model: mobilenetv3_large}
  5_stride_1: {augment.mix: central, model: mobilenetv3_large, stem_stride: 1}
  6_restarts: {augment.mix: central, model: mobilenetv3_large, stem_stride: 1, schedule: restarts}
