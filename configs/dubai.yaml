# The default recipe on "Semantic segmentation of aerial imagery" (Humans in the Loop with MBRSC).
# These are the colours in its masks; its own classes.json lists others.
base: landcover.yaml
data: data/dubai
epochs: 150
classes:
  land: "#8429F6"
  building: "#3C1098"
  vegetation: "#FEDD3A"
  water: "#E2A929"
  road: "#6EC1E4"
ignore: ["#9B9B9B", "#000000"]
