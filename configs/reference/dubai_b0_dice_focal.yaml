# The reference's final land-cover recipe on Dubai's classes.
base: landcover_b0_dice_focal.yaml
data: data/dubai
classes: {land: "#8429F6", building: "#3C1098", vegetation: "#FEDD3A", water: "#E2A929", road: "#6EC1E4"}
ignore: ["#9B9B9B", "#000000"]
