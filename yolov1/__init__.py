"""YOLOv1, written from the paper (arXiv 1506.02640)."""
