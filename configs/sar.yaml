# MAVOC, whose vehicles are seen from all sides, so that flips and turns are valid.
base: mstar.yaml
data: data/mavoc
sampling: under
class_limit: 1400
logit_adjustment: 1.0
epochs: 60
batch_size: 64
augment: {flips: true, turns: true}
