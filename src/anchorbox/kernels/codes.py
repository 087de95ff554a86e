"""Numbers that kernels and their callers agree on."""

BACKGROUND = -1
IGNORED = -2

RESCUES = (None, "torchvision", "mmdet", "ssd", "tensorflow", "retinaface", "caffe")
NO_RESCUE, TORCHVISION, MMDET, SSD, TENSORFLOW, RETINAFACE, CAFFE = range(len(RESCUES))
