"""Object detection with YOLO networks. Only this package imports Ultralytics."""

import common  # noqa: F401  It must set Ultralytics' switches before any module here imports it.
