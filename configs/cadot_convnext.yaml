# An ImageNet-22k ConvNeXt-T under a YOLO neck and head, for machines that cannot fetch YOLO's COCO weights.
base: cadot.yaml
model: convnext_tiny.fb_in22k_ft_in1k
neck_width: 64
lr: 1.5e-3
backbone_lr_factor: 0.1
schedule: linear
repeat_below: 0.3
class_gain: 1.5
# A CPU is bound by arithmetic, and learns more from many small steps than from a few large ones.
on_cpu: {crop_size: 256, batch_size: 2, freeze_to_stride: 4}
augment: {mosaic: 0.3}
