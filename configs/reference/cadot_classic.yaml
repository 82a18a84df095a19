# Five more copies of each image that holds one of seven classes.
base: cadot_yolo11m.yaml
offline:
  strategy: classic
  factor: 5
  classes:
    basketball field: {}
    football field: {}
    graveyard: {}
    playground: {}
    roundabout: {}
    tennis court: {}
    train: {}
