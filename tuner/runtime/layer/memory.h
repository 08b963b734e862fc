/* Following which memory objects and samplers are alive, to tell a handle from a number among the arguments. */

static handle_table memory_objects, samplers;

static object new_memory(object handle) { return remember(&memory_objects, handle, NULL); }

static object on_CreateBuffer(object context, uint64_t flags, size_t size, void *host, int32_t *status) {
  return new_memory(driver.CreateBuffer(context, flags, size, host, status));
}

static object on_CreateBufferWithProperties(object context, const void *properties, uint64_t flags, size_t size,
                                            void *host, int32_t *status) {
  return new_memory(driver.CreateBufferWithProperties(context, properties, flags, size, host, status));
}

static object on_CreateSubBuffer(object buffer, uint64_t flags, uint32_t kind, const void *region, int32_t *status) {
  return new_memory(driver.CreateSubBuffer(buffer, flags, kind, region, status));
}

static object on_CreateImage(object context, uint64_t flags, const void *format, const void *shape, void *host,
                             int32_t *status) {
  return new_memory(driver.CreateImage(context, flags, format, shape, host, status));
}

static object on_CreateImageWithProperties(object context, const void *properties, uint64_t flags, const void *format,
                                           const void *shape, void *host, int32_t *status) {
  return new_memory(driver.CreateImageWithProperties(context, properties, flags, format, shape, host, status));
}

static object on_CreateImage2D(object context, uint64_t flags, const void *format, size_t width, size_t height,
                               size_t row_pitch, void *host, int32_t *status) {
  return new_memory(driver.CreateImage2D(context, flags, format, width, height, row_pitch, host, status));
}

static object on_CreateImage3D(object context, uint64_t flags, const void *format, size_t width, size_t height,
                               size_t depth, size_t row_pitch, size_t slice_pitch, void *host, int32_t *status) {
  return new_memory(
      driver.CreateImage3D(context, flags, format, width, height, depth, row_pitch, slice_pitch, host, status));
}

static object on_CreateFromGLBuffer(object context, uint64_t flags, uint32_t buffer, int32_t *status) {
  return new_memory(driver.CreateFromGLBuffer(context, flags, buffer, status));
}

static object on_CreateFromGLTexture(object context, uint64_t flags, uint32_t target, int32_t level, uint32_t texture,
                                     int32_t *status) {
  return new_memory(driver.CreateFromGLTexture(context, flags, target, level, texture, status));
}

static object on_CreatePipe(object context, uint64_t flags, uint32_t packet_size, uint32_t packets,
                            const void *properties, int32_t *status) {
  return new_memory(driver.CreatePipe(context, flags, packet_size, packets, properties, status));
}

static int32_t on_RetainMemObject(object memory) {
  add_reference(&memory_objects, memory);
  return driver.RetainMemObject(memory);
}

static int32_t on_ReleaseMemObject(object memory) {
  drop_reference(&memory_objects, memory);
  return driver.ReleaseMemObject(memory);
}

static object on_CreateSampler(object context, uint32_t normalized, uint32_t address, uint32_t filter,
                               int32_t *status) {
  return remember(&samplers, driver.CreateSampler(context, normalized, address, filter, status), NULL);
}

static object on_CreateSamplerWithProperties(object context, const void *properties, int32_t *status) {
  return remember(&samplers, driver.CreateSamplerWithProperties(context, properties, status), NULL);
}

static int32_t on_RetainSampler(object sampler) {
  add_reference(&samplers, sampler);
  return driver.RetainSampler(sampler);
}

static int32_t on_ReleaseSampler(object sampler) {
  drop_reference(&samplers, sampler);
  return driver.ReleaseSampler(sampler);
}
