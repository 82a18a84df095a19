# A small classifier on generated chips: under a minute on two CPU cores, with no download.
data: generated:800
model: resnet10t
weights: none
stem_stride: 2
batch_size: 32
epochs: 8
lr: 3.0e-3
augment: {gain: 0.2, mix: central}
