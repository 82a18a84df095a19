# Ways to help rare classes, with one network and equal steps. A frozen backbone and half-size images let a CPU run it.
base: cadot_convnext.yaml
freeze_to_stride: 32
zoom: 0.5
crop_size: 256
batch_size: 2
lr: 2.0e-3
crops_per_epoch: 560
epochs: 4
validate_every: 4
repeat_below: 0.0
augment: {paste: 0}
variants:
  none: {}
  classic: {base: reference/cadot_classic.yaml}
  multi_pipeline: {base: reference/cadot_multi_pipeline.yaml}
  repeat_factor: {repeat_below: 0.3}
  copy_paste: {repeat_below: 0.3, augment.paste: 2}
