# Cosine restarts: the reference's final recipe. Predict with --tta, as it does.
base: sar_5_stride_1.yaml
schedule: restarts
restart_epochs: 5
final_lr_factor: 0.01
