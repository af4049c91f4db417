"""Converts a photo to the frame that sensor.c returns: python photo_to_c.py PHOTO photo.c"""

import sys
from pathlib import Path

import numpy as np

from simmer.data.pictures import read_picture
from simmer.data.resize import fit

HEIGHT, WIDTH = 240, 320

photo_path, output_path = map(Path, sys.argv[1:])
red, green, blue = np.moveaxis(fit(read_picture(photo_path, 3), (HEIGHT, WIDTH)).astype(int), -1, 0)
lines = (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).astype(">u2").view(np.uint8)
rows = "".join(f"{{{','.join(map(str, line))}}},\n" for line in lines.tolist())
output_path.write_text(
    f"#include <stdint.h>\n\nconst uint8_t sensor_photo[{HEIGHT}][{2 * WIDTH}] = {{\n{rows}}};\n"
)
