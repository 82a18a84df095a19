# ConvNeXt-T under SegFormer's light decoder. The classes follow from the data.
data: data/landcoverai
model: convnext_tiny.fb_in22k_ft_in1k
decoder: segformer
decoder_width: 96
crop_size: 384
batch_size: 16
epochs: 60
lr: 1.0e-3
backbone_lr_factor: 0.2
schedule: linear
clip_norm: 2.0
loss: {cross_entropy: 1.0, dice: 1.0}
rare_boost: 0.3
augment:
  any_angle: true
  scale: 0.25
  brightness: 0.15
  contrast: 0.15
  saturation: 0.15
  tint: 0.02
  noise: 0.02
# A CPU is bound by arithmetic, and learns more from many small steps than from a few large ones.
on_cpu: {crop_size: 160, batch_size: 4, freeze_to_stride: 4}
