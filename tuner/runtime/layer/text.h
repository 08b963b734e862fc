/* Text that grows, in which the recording's JSON is put together, and hashes of it. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It starts as {0}. Once memory has run out it is spoilt, and is never written to a file. */
typedef struct {
  char *bytes;
  size_t size, capacity;
  bool is_spoilt;
} text;

static void append_bytes(text *to, const char *bytes, size_t size) {
  if (to->size + size + 1 > to->capacity) {
    size_t capacity = 2 * (to->size + size + 1);
    char *grown = realloc(to->bytes, capacity);
    if (!grown) {
      to->is_spoilt = true;
      return;
    }
    to->bytes = grown;
    to->capacity = capacity;
  }

  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
  to->bytes[to->size] = 0;
}

/* Append a short piece, as printf formats it. Text from the program goes through append_json_string instead. */
__attribute__((format(printf, 2, 3))) static void append(text *to, const char *format, ...) {
  char piece[512];
  va_list values;
  va_start(values, format);
  vsnprintf(piece, sizeof piece, format, values);
  va_end(values);
  append_bytes(to, piece, strlen(piece));
}

/* Append a string in quotes. Bytes outside ASCII stay as they are, whatever their encoding. */
static void append_json_string(text *to, const char *string) {
  append(to, "\"");
  for (const char *at = string ? string : ""; *at; at++) {
    if (*at == '\n') append_bytes(to, "\\n", 2);
    else if ((unsigned char)*at < ' ' || *at == '"' || *at == '\\') append(to, "\\u%04x", *at);
    else append_bytes(to, at, 1);
  }
  append(to, "\"");
}

/* Append a list of numbers, or null where there is none. */
static void append_json_sizes(text *to, const size_t *sizes, uint32_t count) {
  append(to, sizes ? "[" : "null");
  for (uint32_t i = 0; sizes && i < count; i++) append(to, "%zu%s", sizes[i], i + 1 < count ? ", " : "]");
}

/* Return the 64-bit FNV-1a hash of some bytes. To continue a hash, give it in place of NEW_HASH. */
#define NEW_HASH UINT64_C(0xcbf29ce484222325)
static uint64_t hash_of(uint64_t hash, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
  return hash;
}

/* Return the answer to a query whose answer is text, or NULL. The caller frees it. */
static char *ask_text(int32_t (*query)(object, QUERY), object handle, uint32_t what) {
  size_t size = 0;
  if (query(handle, what, 0, NULL, &size) != CL_SUCCESS) return NULL;

  char *answer = calloc(size + 1, 1);
  if (answer && size) query(handle, what, size, answer, NULL);
  return answer;
}
