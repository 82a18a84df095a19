"""What the tasks share. Importing it sets the switches that libraries read only when they are imported."""

import os
import sys

from common.threads import is_first_process

os.environ.update(
    YOLO_OFFLINE="1",
    YOLO_AUTOINSTALL="0",
    ULTRALYTICS_SAFE_LOAD="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# OpenVINO reports its use unless it cannot import this; only the latest releases have a switch.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
if not is_first_process():  # Only one shows progress.
    os.environ["TQDM_DISABLE"] = "1"
os.environ.setdefault("YOLO_VERBOSE", "false")
# In megabytes. GDAL's default is 5% of the machine's memory, which a large scene fills.
os.environ.setdefault("GDAL_CACHEMAX", "128")
# GDAL's shortcut for small PNG files returns garbage for a truncated one, and no error.
os.environ["GDAL_PNG_WHOLE_IMAGE_OPTIM"] = "NO"
# Looking for side-car files by name is much faster than listing a folder of thousands of chips.
os.environ.setdefault("GDAL_DISABLE_READDIR_ON_OPEN", "TRUE")
