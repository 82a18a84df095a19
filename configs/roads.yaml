# The land-cover recipe, with one logit for road.
base: landcover.yaml
data: data/roads
crop_size: 320
epochs: 300
loss: {bce: 1.0, dice: 1.0}
rare_boost: 0.0
on_cpu: {crop_size: 192, batch_size: 3, freeze_to_stride: 4}
