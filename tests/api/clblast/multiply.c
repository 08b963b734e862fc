/* A program that applies the header on the device of a named platform, and then checks CLBlast's GEMM and SYRK.
 *
 * It reads the platform's name. It prints the header's status, the bytes of temporary buffer that the library wants
 * for one product before and after, and the count of wrong elements. Those bytes show the parameters in use. */
#define CL_TARGET_OPENCL_VERSION 120
#include "clblast_tuned.h"

#include <stdio.h>

enum { M = 70, N = 45, K = 33 };
static float a[M * K], b[K * N], c[M * M];

static cl_device_id device_of(const char *wanted) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device = NULL;
    clGetPlatformIDs(16, platforms, &count);
    for (cl_uint i = 0; i < count; i++) {
        char name[256];
        clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strcmp(name, wanted) == 0) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    }
    return device;
}

static size_t temporary_bytes(cl_command_queue queue) {
    size_t bytes = 0;
    CLBlastSGemmTempBufferSize(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, M, N, K, 0, K, 0, N, 0, N,
                               &queue, &bytes);
    return bytes;
}

int main(void) {
    char platform[256];
    if (scanf("%255[^\n]", platform) != 1) return 1;
    cl_device_id device = device_of(platform);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    if (!queue) return 2;

    size_t before = temporary_bytes(queue);
    int status = clblast_tuned_apply(device);
    printf("%d\n%zu\n%zu\n", status, before, temporary_bytes(queue));
    if (status != CLBlastSuccess) return 0;

    for (int i = 0; i < M * K; i++) a[i] = (float)(i % 7 - 3);
    for (int i = 0; i < K * N; i++) b[i] = (float)(i % 5 - 2);
    cl_mem on_a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof a, a, NULL);
    cl_mem on_b = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof b, b, NULL);
    cl_mem on_c = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof c, c, NULL);
    int wrong = 0;

    if (CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, M, N, K, 1, on_a, 0, K, on_b, 0, N,
                     0, on_c, 0, N, &queue, NULL))
        return 3;
    clEnqueueReadBuffer(queue, on_c, CL_TRUE, 0, sizeof c, c, 0, NULL, NULL);
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += a[i / N * K + k] * b[k * N + i % N];
        wrong += c[i] != sum;
    }

    /* SYRK shares the indirect kernel's parameters. */
    if (CLBlastSsyrk(CLBlastLayoutRowMajor, CLBlastTriangleLower, CLBlastTransposeNo, M, K, 1, on_a, 0, K, 0, on_c, 0, M,
                     &queue, NULL))
        return 4;
    clEnqueueReadBuffer(queue, on_c, CL_TRUE, 0, sizeof c, c, 0, NULL, NULL);
    for (int i = 0; i < M * M; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += a[i / M * K + k] * a[i % M * K + k];
        wrong += i % M <= i / M && c[i] != sum;
    }
    printf("%d\n", wrong);
    return 0;
}
