"""Tune a blur of a photograph, which the kernel may read as an image or as a buffer."""

import sys

import matplotlib.cbook
import matplotlib.image
import numpy as np

import tuner

SOURCE = """
#if IMAGE
#define SOURCE read_only image2d_t photo
#define PIXEL(x, y) convert_float4(read_imageui(photo, edges, (int2)(x, y)))
#else
#define SOURCE const global uchar4 *photo
#define PIXEL(x, y) convert_float4(photo[clamp(y, 0, H - 1) * W + clamp(x, 0, W - 1)])
#endif

// Each work-item averages 5 x 5 pixels for ROWS outputs, one below the other.
kernel void blur(SOURCE, sampler_t edges, write_only image2d_t blurred) {
  const int x = get_global_id(0), top = get_global_id(1) * ROWS;
  float4 sums[ROWS + 4];
  for (int row = 0; row < ROWS + 4; row++) {
    sums[row] = 0;
    for (int i = -2; i <= 2; i++) sums[row] += PIXEL(x + i, top + row - 2);
  }
  for (int row = 0; row < ROWS && x < W && top + row < H; row++)
    write_imagef(blurred, (int2)(x, top + row), (sums[row] + sums[row + 1] + sums[row + 2] + sums[row + 3] + sums[row +
    4]) / 25);
}"""

rgb = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
photo = np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])  # An image has one, two or four channels.
height, width, _ = photo.shape
padded = np.pad(photo.astype(np.float32), [(2, 2), (2, 2), (0, 0)], mode="edge")
blurred = sum(padded[y : y + height, x : x + width] for y in range(5) for x in range(5)) / 25

result = tuner.tune_kernel(
    SOURCE,
    "blur",
    [
        tuner.Derived(lambda config: tuner.Image(photo) if config["IMAGE"] else photo),
        tuner.ImageSampler(address="clamp_to_edge"),
        tuner.Out(tuner.Image(blurred)),
    ],
    expected=[blurred],
    space={"IMAGE": [0, 1], "ROWS": [1, 2, 4, 8], "LX": [8, 16, 32], "LY": [1, 4]},
    sizes={"H": height, "W": width},
    global_size=["round_up(W, LX)", "round_up(ceil_div(H, ROWS), LY)"],
    local_size=["LX", "LY"],
    trials=int(sys.argv[1]) if sys.argv[1:] else 24,
)
print(result.trials.groupby("IMAGE").median_ns.min().rename({0: "buffer", 1: "image"}))
print(result)
