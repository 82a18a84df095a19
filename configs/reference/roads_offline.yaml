# For road_segmentation/augment.py: the reference's offline copies, at fixed angles and at random.
base: roads_unet.yaml
angles: [15, 30, 45, 60, 90, 180, 270]
copies: 3
