# MAVOC. Turns stay off, since they harm any set whose shadows all fall one way; try --augment.turns on others.
base: mstar.yaml
data: data/mavoc
class_limit: 1400
epochs: 30
batch_size: 64
