# Ways to help rare classes, with one network and equal steps. Half-size images let a CPU run it.
base: cadot.yaml
model: resnet18.a1_in1k
zoom: 0.5
crop_size: 256
batch_size: 4
crops_per_epoch: 560
epochs: 8
validate_every: 8
repeat_below: 0.0
augment: {paste: 0}
variants:
  none: {}
  classic: {base: reference/cadot_classic.yaml}
  multi_pipeline: {base: reference/cadot_multi_pipeline.yaml}
  repeat_factor: {repeat_below: 0.3}
  copy_paste: {repeat_below: 0.3, augment.paste: 2}
