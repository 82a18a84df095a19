# The same with a larger network.
base: cadot_yolo11n.yaml
model: yolo11m
