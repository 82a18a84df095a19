# An ImageNet ResNet under a convolutional head. Twice the paper's grid loses far fewer objects to shared cells.
data: data/voc
model: resnet50
head: convolutional
grid: 14
cross_entropy: true
coordinate_weight: 10
epochs: 80
batch_size: 16
lr: 1.5e-3
backbone_lr_factor: 0.5
weight_decay: 0.05
clip_norm: 200
augment: {scale: 0.2, shift: 0.2, brightness: 0.3, saturation: 0.3, contrast: 0.2}
on_cpu: {batch_size: 4, input_img_h: 224, input_img_w: 224}
