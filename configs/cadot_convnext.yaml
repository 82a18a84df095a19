# An ImageNet-22k ConvNeXt-T under a YOLO neck and head, for machines that cannot fetch YOLO's COCO weights.
base: cadot.yaml
model: convnext_tiny.fb_in22k_ft_in1k
lr: 1.5e-3
backbone_lr_factor: 0.1
on_cpu: {crop_size: 320, batch_size: 2, freeze_to_stride: 32}
