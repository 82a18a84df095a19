# Trains on what `detection/inpaint.py merge --out data/cadot_inpainted` wrote.
base: cadot_yolo11m.yaml
data: data/cadot_inpainted
