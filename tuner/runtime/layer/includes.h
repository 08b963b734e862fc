/* Collecting a source with the files that it includes, at the time of its build. Later they may be gone.
 *
 * Every #include that names a file is followed, whatever #if it stands under. One that is not found is left out.
 */
#include <ctype.h>

/* The second is the most that tune_kernel takes. */
enum { MOST_SOURCE_FILES = 512, MOST_FILE_BYTES = 4 << 20 };

typedef struct {
  char *name; /* A real path, or a name that clCompileProgram was given. It is empty for the source itself. */
  char *content;
  bool is_on_disk;
} source_file;

/* All that an #include can find. The source comes first, and then the headers that were given as programs. */
typedef struct {
  source_file files[MOST_SOURCE_FILES];
  int count;
  const char *options;
} source_set;

/* Add a file, whose name and content the set then owns. Return its place, or -1. */
static int add_file(source_set *set, char *name, char *content, bool is_on_disk) {
  if (!name || !content || set->count == MOST_SOURCE_FILES) {
    free(name);
    free(content);
    return -1;
  }
  set->files[set->count] = (source_file){name, content, is_on_disk};
  return set->count++;
}

static int place_of(const source_set *set, const char *name, bool is_on_disk) {
  for (int i = 1; i < set->count; i++) {
    if (set->files[i].is_on_disk == is_on_disk && strcmp(set->files[i].name, name) == 0) return i;
  }
  return -1;
}

/* Return the content of an ordinary file, or NULL. */
static char *read_file(const char *name) {
  struct stat facts;
  if (stat(name, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size > MOST_FILE_BYTES) return NULL;
  FILE *file = fopen(name, "rbe");
  if (!file) return NULL;

  char *content = malloc(facts.st_size + 1);
  if (content) content[fread(content, 1, facts.st_size, file)] = 0;
  fclose(file);
  return content;
}

/* Return the place of the file `name` in a folder, which is read if it is new; or -1. */
static int find_in_folder(source_set *set, const char *folder, int folder_length, const char *name) {
  char *joined;
  if (asprintf(&joined, "%.*s/%s", folder_length, folder, name) < 0) return -1;
  char *real = realpath(name[0] == '/' ? name : joined, NULL);
  free(joined);
  if (!real) return -1;

  int known = place_of(set, real, true);
  if (known < 0) return add_file(set, real, read_file(real), true);
  free(real);
  return known;
}

/* Read the next word of some options, without its quotes. Return where it ends, or NULL where there is none. */
static const char *next_option(const char *at, path *word) {
  while (isspace((unsigned char)*at)) at++;
  if (!*at) return NULL;

  size_t length = 0;
  for (bool is_quoted = false; *at && (is_quoted || !isspace((unsigned char)*at)); at++) {
    if (*at == '"') {
      is_quoted = !is_quoted;
      continue;
    }
    if (*at == '\\' && at[1]) at++;
    if (length + 1 < sizeof word->text) word->text[length++] = *at;
  }
  word->text[length] = 0;
  return at;
}

/* Seek a file in the folders that the options give with -I. */
static int find_by_options(source_set *set, const char *name) {
  path word;
  for (const char *at = set->options; (at = next_option(at, &word));) {
    if (strncmp(word.text, "-I", 2) != 0) continue;
    bool is_apart = word.text[2] == 0;
    if (is_apart && !(at = next_option(at, &word))) break;

    const char *folder = is_apart ? word.text : word.text + 2;
    int found = find_in_folder(set, folder, strlen(folder), name);
    if (found >= 0) return found;
  }
  return -1;
}

/* Seek a file beside the one that includes it. The source itself is in the current folder. */
static int find_beside(source_set *set, const source_file *includer, const char *name) {
  const char *slash = strrchr(includer->name, '/');
  if (!slash) return find_in_folder(set, ".", 1, name);
  int folder_length = slash - includer->name;
  if (includer->is_on_disk) return find_in_folder(set, includer->name, folder_length, name);

  path sibling;
  snprintf(sibling.text, sizeof sibling.text, "%.*s/%s", folder_length, includer->name, name);
  return place_of(set, sibling.text, false);
}

/* Return the place of the file that an #include names, as a compiler seeks it; or -1. */
static int find_include(source_set *set, const source_file *includer, const char *name, bool is_quoted) {
  int found = place_of(set, name, false);
  if (found < 0 && is_quoted) found = find_beside(set, includer, name);
  if (found < 0) found = find_by_options(set, name);
  if (found < 0) found = find_in_folder(set, ".", 1, name);
  return found;
}

/* Return the opening quote or bracket of the name in a directive, from its "#"; or NULL where it is no #include. */
static const char *include_name_at(const char *hash_sign) {
  const char *at = hash_sign + 1 + strspn(hash_sign + 1, " \t");
  if (strncmp(at, "include", strlen("include")) != 0) return NULL;

  at += strlen("include");
  at += strspn(at, " \t");
  return *at == '"' || *at == '<' ? at : NULL;
}

/* Append a file as JSON, with the place of each file that it includes. Those that are new join the set. */
static void append_source_file(text *json, source_set *set, const source_file *file) {
  append(json, "{\"name\": ");
  append_json_string(json, file->name);
  append(json, ", \"text\": ");
  append_json_string(json, file->content);

  append(json, ", \"includes\": {");
  const char *separator = "";
  for (const char *at = file->content; (at = strchr(at, '#')); at++) {
    const char *opening = include_name_at(at);
    char *name = opening ? strndup(opening + 1, strcspn(opening + 1, "\">\n")) : NULL;
    int found = name ? find_include(set, file, name, *opening == '"') : -1;
    if (found >= 0) {
      append(json, "%s", separator);
      append_json_string(json, name);
      append(json, ": %d", found);
      separator = ", ";
    }
    free(name);
  }
  append(json, "}}");
}

/* Append a JSON list of a program's source, the headers that were given with it, and all that those include. */
static void append_sources(text *json, object program, const char *options, uint32_t header_count,
                           const object *headers, const char **header_names) {
  source_set *set = calloc(1, sizeof *set);
  if (!set) {
    json->is_spoilt = true;
    return;
  }
  set->options = options ? options : "";

  if (add_file(set, strdup(""), ask_text(driver.GetProgramInfo, program, CL_PROGRAM_SOURCE), false) < 0) {
    json->is_spoilt = true;
  }
  for (uint32_t i = 0; headers && header_names && i < header_count && header_names[i]; i++) {
    add_file(set, strdup(header_names[i]), ask_text(driver.GetProgramInfo, headers[i], CL_PROGRAM_SOURCE), false);
  }

  append(json, "[");
  for (int i = 0; i < set->count; i++) {
    append(json, "%s", i ? ",\n" : "\n");
    append_source_file(json, set, &set->files[i]);
  }
  append(json, "]");

  for (int i = 0; i < set->count; i++) {
    free(set->files[i].name);
    free(set->files[i].content);
  }
  free(set);
}
