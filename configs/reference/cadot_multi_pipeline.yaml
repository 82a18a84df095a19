# An image's class with the highest factor sets the number of its copies, and their pipeline.
base: cadot_yolo11m.yaml
offline:
  strategy: multi_pipeline
  classes:
    basketball field: {factor: 35, pipeline: sport}
    roundabout: {factor: 15, pipeline: shape}
    playground: {factor: 12, pipeline: shape}
    swimming pool: {factor: 8, pipeline: texture}
    train: {factor: 8, pipeline: shape}
    football field: {factor: 7, pipeline: sport}
    tennis court: {factor: 5, pipeline: sport}
    graveyard: {factor: 4, pipeline: texture}
    ship: {factor: 1, pipeline: shape}
  pipelines:
    # A court is known by its straight, thin lines, so it is never blurred or bent.
    sport:
      - RandomBrightnessContrast: {brightness_limit: 0.2, contrast_limit: 0.2, p: 0.8}
    texture:
      - Sharpen: {p: 0.5}
      - CLAHE: {clip_limit: 4, p: 0.5}
    shape:
      - GridDistortion: {num_steps: 5, distort_limit: 0.3, p: 0.3}
      - ElasticTransform: {alpha: 1, sigma: 50, p: 0.2}
      - Blur: {blur_limit: [3, 5], p: 0.2}
