/* Classifies a 224 x 224 binary PPM picture with an ImageNet model, such as ResNet-50. It needs only OpenCL:
 *   tuner export c --model net.onnx --dim batch=1 -o build && cc -O2 -I build examples/c/classify.c -lOpenCL -o classify
 *   ./classify net build/net.weights picture.ppm */
#include "tuned_runner.h"

int main(int argc, char **argv) {
  static unsigned char pixels[224 * 224][3];
  static float x[3][224 * 224], y[1000], mean[3] = {0.485f, 0.456f, 0.406f}, deviation[3] = {0.229f, 0.224f, 0.225f};
  FILE *file = argc == 4 ? fopen(argv[3], "rb") : NULL;
  int head = 0, best = 0;
  if (!file || fscanf(file, "P6 224 224 255%*c%n", &head) || !head || !fread(pixels, sizeof pixels, 1, file))
    return fputs("usage: classify NAME WEIGHTS PICTURE, where that is a 224 x 224 binary PPM\n", stderr), 2;
  fclose(file);
  for (int c = 0; c < 3; c++)
    for (int i = 0; i < 224 * 224; i++) x[c][i] = (pixels[i][c] / 255.0f - mean[c]) / deviation[c];

  tuned_session session;
  tuned_layer model; /* Its first buffer is the input, and its second the output. */
  if (tuned_open(&session, "cache") || tuned_load_model(&session, argv[1], argv[2], &model) ||
      tuned_write(&model, model.entry->buffers[0].name, x, sizeof x) || tuned_run(&model) ||
      tuned_read(&model, model.entry->buffers[1].name, y, sizeof y))
    return fprintf(stderr, "%s\n", session.error), 1;
  if (*session.warning) fprintf(stderr, "note: %s\n", session.warning);

  for (int i = 1; i < 1000; i++) best = y[i] > y[best] ? i : best;
  printf("class %d, with the score %.3f, on %s\n", best, y[best], session.device_name);
  tuned_unload(&model);
  tuned_close(&session);
}
