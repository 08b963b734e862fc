/* A launch for each form of argument and of program. The first argument names which. */
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static void write_file(const char *name, const char *text) {
  FILE *file = fopen(name, "w");
  fputs(text, file);
  fclose(file);
}

/* Values, local memory, a null pointer, an offset, and buffers that the host holds or may not read. */
static void values(void) {
  cl_program program = built(
      "typedef struct { char on; float gain; int shift[2]; } knobs;\n"
      "typedef float4 quad;\n"
      "kernel void values(global quad *lambda, global const float *np, constant float *load, global float *absent,\n"
      "                   local float *room, knobs k, float3 v, long big, float nothing) {\n"
      "  int i = get_global_id(0), own = get_local_id(0);\n"
      "  room[own] = np[i] * k.gain + k.shift[1] + load[3];\n"
      "  barrier(CLK_LOCAL_MEM_FENCE);\n"
      "  if (k.on && !absent && isnan(nothing)) lambda[i] = (quad)(v, big >> 40) * room[15 - own];\n"
      "}",
      "");
  cl_kernel original;
  CHECK(clCreateKernelsInProgram(program, 1, &original, NULL));

  struct { cl_char on; cl_float gain; cl_int shift[2]; } knobs = {1, 0.1f, {5, 6}};
  cl_mem y = ramp(COUNT, 1, CL_MEM_USE_HOST_PTR), x = ramp(COUNT, 0, CL_MEM_HOST_NO_ACCESS), table = ramp(16, 0, 0);
  cl_mem absent = NULL;
  cl_float3 v = {{0.5f, -1.5f, 1e-3f}};
  cl_long big = 3LL << 40;
  float nothing = strtof("nan", NULL);
  SET(original, 0, y);
  SET(original, 1, x);
  SET(original, 2, table);
  SET(original, 3, absent);
  CHECK(clSetKernelArg(original, 4, 16 * sizeof(float), NULL));
  SET(original, 5, knobs);
  SET(original, 6, v);
  SET(original, 7, big);
  SET(original, 8, nothing);

  cl_kernel clone = clCloneKernel(original, NULL);
  CHECK(clReleaseKernel(original));
  CHECK(clReleaseProgram(program));
  void *mapped = clEnqueueMapBuffer(queue, table, CL_TRUE, CL_MAP_READ, 0, 64, 0, NULL, NULL, NULL);
  CHECK(clEnqueueNDRangeKernel(queue, clone, 1, (size_t[]){32}, (size_t[]){128}, (size_t[]){16}, 0, NULL, NULL));
  CHECK(clEnqueueUnmapMemObject(queue, table, mapped, 0, NULL, NULL));
  print_sum(y);
}

static cl_mem part_of(cl_mem buffer, size_t offset, size_t size) {
  return clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){offset, size}, NULL);
}

/* One buffer passed twice, a sub-buffer beside its parent, and two sub-buffers that share nothing. */
static void views(void) {
  cl_program program = built(
      "#define BODY { y[get_global_id(0)] = 2 * x[get_global_id(0)] + 1; }\n"
      "kernel void twice(global float *y, global const float *x) BODY\n"
      "kernel void inside(global float *y, global const float *x) BODY\n"
      "kernel void apart(global float *y, global const float *x) BODY",
      "");
  cl_mem whole = ramp(COUNT, 0, 0), first = part_of(whole, 0, BYTES / 2), second = part_of(whole, BYTES / 2, BYTES / 2);
  const char *names[] = {"twice", "inside", "apart"};
  cl_mem pairs[][2] = {{whole, whole}, {second, whole}, {first, second}};
  for (int i = 0; i < 3; i++) {
    cl_kernel kernel = kernel_of(program, names[i]);
    SET(kernel, 0, pairs[i][0]);
    SET(kernel, 1, pairs[i][1]);
    launch(queue, kernel, COUNT / 2);
  }
  print_sum(whole);
}

static cl_mem image_of(cl_image_format format, cl_image_desc shape) {
  static float pixels[4 * COUNT];
  for (int i = 0; i < 4 * COUNT; i++) pixels[i] = i * 0.37f;
  cl_int status;
  cl_mem image = shape.buffer ? clCreateImage(context, 0, &format, &shape, NULL, &status)
                              : clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &shape, pixels, &status);
  CHECK(status);
  return image;
}

static void images(void) {
  cl_kernel kernel = kernel_of(
      built("kernel void images(write_only image2d_t out, read_only image3d_t volume, read_only image1d_array_t rows,\n"
            "                   read_only image1d_buffer_t line, read_only image2d_t photo, sampler_t how) {\n"
            "  int x = get_global_id(0), y = get_global_id(1);\n"
            "  float4 sum = read_imagef(volume, how, (int4)(x, y, 2, 0)) + read_imagef(rows, how, (int2)(x, y));\n"
            "  write_imagef(out, (int2)(x, y), sum + read_imagef(line, x) + 99 * read_imagef(photo, (int2)(x, y)));\n"
            "}",
            ""),
      "images");
  cl_image_format floats = {CL_RGBA, CL_FLOAT}, bytes = {CL_BGRA, CL_UNORM_INT8};
  cl_image_desc plane = {CL_MEM_OBJECT_IMAGE2D, 16, 8};
  cl_mem arguments[] = {
      image_of(floats, plane),
      image_of(floats, (cl_image_desc){CL_MEM_OBJECT_IMAGE3D, 8, 4, 3}),
      image_of(floats, (cl_image_desc){CL_MEM_OBJECT_IMAGE1D_ARRAY, 16, .image_array_size = 8}),
      image_of(floats, (cl_image_desc){CL_MEM_OBJECT_IMAGE1D_BUFFER, 16, .buffer = ramp(64, 0, 0)}),
      image_of(bytes, plane),
  };
  for (int i = 0; i < 5; i++) SET(kernel, i, arguments[i]);
  cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, NULL);
  SET(kernel, 5, sampler);
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){16, 8}, NULL, 0, NULL, NULL));
  CHECK(clFinish(queue));
}

static void launch_in_place(cl_program program, const char *name, size_t size, const size_t *group) {
  cl_kernel kernel = kernel_of(program, name);
  cl_mem y = ramp(COUNT, 0, 0);
  SET(kernel, 0, y);
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, group, 0, NULL, NULL));
  print_sum(y);
}

/* Headers that are gone after the build, two of one name, and text that would be code if it were pasted. */
static void includes(void) {
  mkdir("my headers", 0700);
  mkdir("my headers/deep", 0700);
  write_file("my headers/deep/numpy.py", "#include \"../numpy.py\"\n#define INNER (OUTER + 1) /* caf\xe9 */\n");
  write_file("my headers/numpy.py", "#pragma once\n#define OUTER 3\n");

  const char *pieces[] = {"#include <deep/numpy.py>\n#if 0\n#include \"absent.h\"\n#endif\n",
                          "kernel void included(global float *y) {\n#ifdef SWITCH\n"
                          "  y[get_global_id(0)] = TWICE(INNER) * y[get_global_id(0)] + (TYPE)(SUM) + TILE + LETTER;\n"
                          "#endif\n}"};
  cl_program program = clCreateProgramWithSource(context, 2, pieces, NULL, NULL);
  const char *options = "-I \"my headers\" -DTILE=4 -D TYPE=float -DSWITCH -D TWICE(x)=(2*x) -D SUM=1+2 -D LETTER='a' "
                        "-D UNUSED=],exit(7),[ -cl-mad-enable";
  CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
  unlink("my headers/deep/numpy.py");
  unlink("my headers/numpy.py");
  launch_in_place(program, "included", COUNT, NULL);
}

static void linked(void) {
  cl_program header = from_source("#ifndef SHARED_H\n#define SHARED_H\nfloat bent(float x);\n#endif\n");
  const char *header_name = "lib/shared.h";
  cl_program parts[] = {
      from_source("#include \"lib/shared.h\"\nfloat bent(float x) { return x * GAIN + 1; }"),
      from_source("#include \"lib/shared.h\"\n"
                  "kernel void linked(global float *y) { y[get_global_id(0)] = bent(y[get_global_id(0)]); }"),
  };
  for (int i = 0; i < 2; i++) {
    CHECK(clCompileProgram(parts[i], 1, &device, i ? "" : "-D GAIN=3", 1, &header, &header_name, NULL, NULL));
  }
  launch_in_place(clLinkProgram(context, 1, &device, "", 2, parts, NULL, NULL, NULL), "linked", COUNT, NULL);
}

static void uneven(void) {
  const char *source = "kernel void uneven(global float *y) { y[get_global_id(0)] += get_local_size(0); }";
  launch_in_place(built(source, "-cl-std=CL2.0"), "uneven", 1000, (size_t[]){64});
}

static void structs(void) {
  const char *source = "typedef float real;\n"
                       "typedef struct { real mass; int hits; float2 place; } body;\n"
                       "kernel void structs(global body *bodies) { bodies[get_global_id(0)].place *= 1.1f; }";
  launch_in_place(built(source, ""), "structs", COUNT / 4, NULL);
}

/* Its output is what the buffer holds already, as at a second launch with the same inputs. */
static void repeated(void) {
  const char *source = "kernel void repeated(global float *y) { y[get_global_id(0)] = get_global_id(0); }";
  launch_in_place(built(source, ""), "repeated", COUNT, NULL);
}

/* Launch a kernel of two buffers. */
static void launch_on(cl_program program, const char *name, cl_mem y, cl_mem z) {
  cl_kernel kernel = kernel_of(program, name);
  SET(kernel, 0, y);
  SET(kernel, 1, z);
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){COUNT / 2}, (size_t[]){16}, 0, NULL, NULL));
  print_sum(y);
}

/* Beside an output that changes, `z` is written with what it holds already, wholly or in part; or is only read. */
static void rewritten(void) {
  cl_program program = built(
      "#define BODY(STATEMENT) { int i = get_global_id(0); y[i] += 1; if (i % STEP == 0) STATEMENT; }\n"
      "kernel void wholly(global float *y, global float *z) BODY(z[i] = i)\n"
      "kernel void partly(global float *y, global float *z) BODY(z[i] = i)\n"
      "kernel void never(global float *y, global float *z) BODY(y[i] += z[i])\n"
      "kernel void padded(global float *y, global float3 *z) BODY(y[i] += (z + i % 8)->x)",
      "-D STEP=1");
  launch_on(program, "wholly", ramp(COUNT, 0, 0), ramp(COUNT / 2, 0, 0));
  launch_on(program, "partly", ramp(COUNT, 0, 0), ramp(COUNT, 0, 0));
  launch_on(program, "never", ramp(COUNT, 0, 0), ramp(COUNT, 0, 0));
  launch_on(program, "padded", ramp(COUNT, 0, 0), ramp(COUNT, 0, 0));
}

/* Buffers over one array of the host's, which overlap or lie side by side. */
static void hosted(void) {
  cl_program program = built("#define BODY { y[get_global_id(0)] += z[get_global_id(0)] + 1; }\n"
                             "kernel void overlapping(global float *y, global const float *z) BODY\n"
                             "kernel void adjacent(global float *y, global const float *z) BODY",
                             "");
  static _Alignas(4096) float host[2 * COUNT];
  cl_mem both = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 2 * BYTES, host, NULL);
  cl_mem first = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, host, NULL);
  cl_mem second = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, host + COUNT, NULL);
  launch_on(program, "overlapping", second, part_of(both, BYTES, BYTES));
  launch_on(program, "adjacent", first, second);
}

/* Its output holds an address, which no other process has. */
static void unrepeatable(void) {
  const char *source = "kernel void unrepeatable(global ulong *y) { y[get_global_id(0)] = (ulong)y; }";
  launch_in_place(built(source, ""), "unrepeatable", 16, NULL);
}

int main(int count, char **words) {
  open_device();
#define FORM(name) if (count > 1 && strcmp(words[1], #name) == 0) name()
  FORM(values);
  FORM(views);
  FORM(images);
  FORM(includes);
  FORM(linked);
  FORM(uneven);
  FORM(structs);
  FORM(repeated);
  FORM(rewritten);
  FORM(hosted);
  FORM(unrepeatable);
  return 0;
}
