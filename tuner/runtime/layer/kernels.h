/* Following kernel objects and their arguments, which OpenCL has no way to ask for. */

typedef enum { UNSET, VALUE, NO_VALUE, SVM_POINTER } argument_kind;

/* NO_VALUE is local memory, or else a null buffer. Only the kernel's signature tells which. */
typedef struct {
  argument_kind kind;
  size_t size;
  unsigned char small[8]; /* Nearly every value fits here, and is then set without a call or a further cache line. */
  unsigned char *large;
} argument;

static const unsigned char *bytes_of(const argument *given) {
  return given->size <= sizeof given->small ? given->small : given->large;
}

/* OpenCL lets only one thread at a time set a kernel's arguments, so they need no lock. */
typedef struct {
  object program;
  char *name;
  bool reaches_svm; /* Through pointers that are no arguments. */

  /* Its listing on the first device that launched it, which spares later launches the search. */
  _Atomic(object) first_device;
  _Atomic(listed_kernel *) first_listing;

  uint32_t argument_count;
  argument arguments[];
} kernel_facts;

static handle_table kernels;

static void free_kernel(kernel_facts *kernel) {
  if (!kernel) return;
  for (uint32_t i = 0; i < kernel->argument_count; i++) free(kernel->arguments[i].large);
  free(kernel->name);
  free(kernel);
}

/* Enter a new kernel object, whose facts then own `name`. Return those, or NULL. */
static kernel_facts *new_kernel(object handle, object program, char *name) {
  uint32_t argument_count = 0;
  ASK(GetKernelInfo, handle, CL_KERNEL_NUM_ARGS, argument_count);
  kernel_facts *kernel = name ? calloc(1, sizeof *kernel + argument_count * sizeof(argument)) : NULL;
  if (!kernel) {
    free(name);
    return NULL;
  }

  kernel->program = program;
  kernel->name = name;
  kernel->argument_count = argument_count;
  remember(&kernels, handle, kernel);
  return kernel;
}

/* Copy a value of any size into an argument. Return whether there was memory for it. */
static bool keep_value(argument *slot, size_t size, const void *value) {
  if (size > sizeof slot->small) {
    unsigned char *room = realloc(slot->large, size);
    if (!room) return false;
    slot->large = room;
  }
  memcpy(size > sizeof slot->small ? slot->large : slot->small, value, size);
  return true;
}

static inline void set_argument(kernel_facts *kernel, uint32_t index, argument_kind kind, size_t size,
                                const void *value) {
  if (!kernel || index >= kernel->argument_count) return;
  argument *slot = &kernel->arguments[index];

  if (kind == VALUE) {
    if (size == 8) memcpy(slot->small, value, 8);
    else if (size == 4) memcpy(slot->small, value, 4);
    else if (!keep_value(slot, size, value)) kind = UNSET;
  }
  slot->kind = kind;
  slot->size = size;
}

/* Return an argument as a handle, where it is one that a table has; or NULL. */
static object handle_in(handle_table *table, const argument *given) {
  object handle = NULL;
  if (given->kind == VALUE && given->size == sizeof handle) memcpy(&handle, bytes_of(given), sizeof handle);
  return find_entry(table, handle) ? handle : NULL;
}

static listed_kernel *listing_of(kernel_facts *kernel, object device) {
  listed_kernel *listed = kernel->first_listing;
  if (listed && kernel->first_device == device) return listed;

  listed = list_kernel(program_id(kernel->program, device), kernel->name, device);
  object none = NULL;
  if (atomic_compare_exchange_strong(&kernel->first_device, &none, device)) kernel->first_listing = listed;
  return listed;
}

static object on_CreateKernel(object program, const char *name, int32_t *status) {
  object kernel = driver.CreateKernel(program, name, status);
  if (kernel) new_kernel(kernel, program, strdup(name));
  return kernel;
}

static int32_t on_CreateKernelsInProgram(object program, uint32_t room, object *made, uint32_t *count) {
  uint32_t own_count = 0;
  if (!count) count = &own_count;

  int32_t status = driver.CreateKernelsInProgram(program, room, made, count);
  for (uint32_t i = 0; status == CL_SUCCESS && made && i < *count && i < room; i++) {
    new_kernel(made[i], program, ask_text(driver.GetKernelInfo, made[i], CL_KERNEL_FUNCTION_NAME));
  }
  return status;
}

static object on_CloneKernel(object original_handle, int32_t *status) {
  object handle = driver.CloneKernel(original_handle, status);
  kernel_facts *original = look_up(&kernels, original_handle);
  kernel_facts *clone = handle && original ? new_kernel(handle, original->program, strdup(original->name)) : NULL;
  if (!clone) return handle;

  clone->reaches_svm = original->reaches_svm;
  for (uint32_t i = 0; i < original->argument_count; i++) {
    const argument *each = &original->arguments[i];
    set_argument(clone, i, each->kind, each->size, bytes_of(each));
  }
  return handle;
}

static int32_t on_RetainKernel(object kernel) {
  add_reference(&kernels, kernel);
  return driver.RetainKernel(kernel);
}

static int32_t on_ReleaseKernel(object kernel) {
  free_kernel(drop_reference(&kernels, kernel));
  return driver.ReleaseKernel(kernel);
}

static int32_t on_SetKernelArg(object kernel, uint32_t index, size_t size, const void *value) {
  int32_t status = driver.SetKernelArg(kernel, index, size, value);
  if (status == CL_SUCCESS) set_argument(look_up(&kernels, kernel), index, value ? VALUE : NO_VALUE, size, value);
  return status;
}

static int32_t on_SetKernelArgSVMPointer(object kernel, uint32_t index, const void *pointer) {
  int32_t status = driver.SetKernelArgSVMPointer(kernel, index, pointer);
  argument_kind kind = pointer ? SVM_POINTER : NO_VALUE;
  if (status == CL_SUCCESS) set_argument(look_up(&kernels, kernel), index, kind, sizeof pointer, NULL);
  return status;
}

static int32_t on_SetKernelExecInfo(object handle, uint32_t what, size_t size, const void *value) {
  int32_t status = driver.SetKernelExecInfo(handle, what, size, value);
  kernel_facts *kernel = look_up(&kernels, handle);
  if (status != CL_SUCCESS || !kernel || !value || !size) return status;

  bool reaches_any_memory = what == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM && *(const uint32_t *)value;
  if (what == CL_KERNEL_EXEC_INFO_SVM_PTRS || reaches_any_memory) kernel->reaches_svm = true;
  return status;
}
