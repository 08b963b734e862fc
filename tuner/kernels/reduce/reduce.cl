// A reduction along the middle axis.
//
//   x[outer, length, inner] -> y[outer, inner]
//   or, where SPLIT:  x -> reduce -> partials[outer, inner, parts] -> join_parts -> y
//
// A line is a row where `inner` is 1, and otherwise a strip of RUN * VEC columns. In one step, a work-item reads RUN
// vectors of its line. A task is `part_steps` steps of one line, and a team's members take those in turn:
//
//   a row, with TEAM = 2            strips, with TEAM = 2
//   | 0 | 1 | 0 | 1 | 0 | 1 |       | 0 | 0 | 0 |    Each column here is a line.
//    \_ part 0 _____/ \_ part 1     | 1 | 1 | 1 |    Neighbouring work-items have neighbouring lines,
//                                   | 0 | 0 | 0 |    so that in both cases they read neighbouring memory.
//
// A vector that would pass the end of its axis is moved back to end with it, so every read is a whole vector.
//
// ROWS    1: `inner` is 1
// VEC     elements in a vector; at most the size of the axis that it lies along
// RUN     vectors in a step, each with an accumulator of its own
// TEAM    work-items that share a task; a power of two. Above 1, RUN is 1
// TEAMS   teams in a work-group; a macro only where TEAM > 1
// SPLIT   1: a line has several parts
// partial.cl lists the macros of the function and the types.

#include "partial.cl"

constant PLACE LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#if TEAM > 1
#define GROUP (TEAM * TEAMS)
#define KERNEL kernel VECTORISED(values) __attribute__((reqd_work_group_size(GROUP, 1, 1)))

// Merges the `count` partial results of each of a team's members into those of member 0. Neighbouring members are
// `spacing` work-items apart. `own` is an array even for one result: Mesa crashes on indexing a lone struct's address.
INLINE void merge_team(partial1 *own, int count, int member, int spacing, local ACCUMULATOR *shared) {
  const int item = get_local_id(0);
  UNROLL for (int i = 0; i < count; i++) PUT_PARTIAL(own[i], shared, i * GROUP + item);

  for (int distance = TEAM / 2; distance > 0; distance /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member < distance) {
      UNROLL for (int i = 0; i < count; i++) {
        own[i] = merge1(own[i], GET_PARTIAL(shared, i * GROUP + item + distance * spacing));
        PUT_PARTIAL(own[i], shared, i * GROUP + item);
      }
    }
  }
}
#else
#define KERNEL kernel VECTORISED(values)
#endif

// DELIVER writes what a task found for one of y's elements. It reads the kernel's variables.
#if SPLIT
#define DESTINATION ACCUMULATOR
#define DELIVER(found, result) PUT_PARTIAL(found, destination, (result) * parts + part)
#else
#define DESTINATION OUTPUT
#define DELIVER(found, result) write_result(found, destination + (result), length)
#endif

#if ROWS

// Reads the vector at `start`, which may pass the row's end or lie beyond it. Only a sum minds an element's repeating.
INLINE partial_vector read_tail(const global INPUT *row, int start, int length) {
  const int moved = min(start, length - VEC);
  partial_vector read = read_vector(row + moved, moved + PACK(VEC, LANE_NUMBERS));
#if IS_SUM
  read.value = read.place < (places)start ? (values)0 : read.value;
#endif
  return read;
}

KERNEL void reduce(const global INPUT *restrict x, global DESTINATION *restrict destination, int tasks, int length,
                   int inner, int parts, int part_steps) {
  // A team past the last task must still reach the barriers. It repeats that task, and writes nothing.
  const int team = get_global_id(0) / TEAM;
  const int member = get_global_id(0) % TEAM;
  const int task = min(team, tasks - 1);
  const int line = SPLIT ? task / parts : task;
  const int part = SPLIT ? task % parts : 0;
  const global INPUT *row = x + line * length;

  partial_vector found[RUN];
  UNROLL for (int i = 0; i < RUN; i++) found[i] = nothing_vector();

  // Take the whole steps, and then the one that the row's end cuts short.
  const int first = part * part_steps * (RUN * VEC);
  const int end = first + min(part_steps * (RUN * VEC), length - first);
  int start = first + member * (RUN * VEC);
  for (; start + RUN * VEC <= end; start += TEAM * RUN * VEC) {
    UNROLL for (int i = 0; i < RUN; i++) {
      const int at = start + i * VEC;
      found[i] = merge_vectors(found[i], read_vector(row + at, at + PACK(VEC, LANE_NUMBERS)));
    }
  }
  if (start < end) {
    UNROLL for (int i = 0; i < RUN; i++) found[i] = merge_vectors(found[i], read_tail(row, start + i * VEC, length));
  }

  UNROLL for (int i = 1; i < RUN; i++) found[0] = merge_vectors(found[0], found[i]);
  partial1 whole[1] = {fold_vector(found[0])};
#if TEAM > 1
  local ACCUMULATOR shared[GROUP * WORDS];
  merge_team(whole, 1, member, 1, shared);
#endif
  if (member == 0 && team < tasks) DELIVER(whole[0], line);
}

#else

INLINE void unpack_lanes(partial_vector all, partial1 *lanes) {
  ACCUMULATOR lane_values[VEC];
  PLACE lane_places[VEC];
  UNPACK(VEC, all.value, lane_values);
  UNPACK(VEC, all.place, lane_places);
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = (partial1){lane_values[i], lane_places[i]};
}

KERNEL void reduce(const global INPUT *restrict x, global DESTINATION *restrict destination, int tasks, int length,
                   int inner, int parts, int part_steps) {
#if TEAM > 1
  local ACCUMULATOR shared[GROUP * VEC * WORDS];
  const int team = get_group_id(0) * TEAMS + get_local_id(0) % TEAMS;
  const int member = get_local_id(0) / TEAMS;
#else
  const int team = get_global_id(0);
  const int member = 0;
#endif
  // Tasks are numbered [outer, parts, strips]. A team past the last repeats it, as it must reach the barriers.
  const int task = min(team, tasks - 1);
  const int strips = CEIL_DIV(inner, RUN * VEC);
  const int first_column = task % strips * (RUN * VEC);
  const int part = SPLIT ? task / strips % parts : 0;
  const int matrix = SPLIT ? task / strips / parts : task / strips;

  int columns[RUN];
  partial_vector found[RUN];
  UNROLL for (int i = 0; i < RUN; i++) {
    columns[i] = min(first_column + i * VEC, inner - VEC);
    found[i] = nothing_vector();
  }

  const int end = min((part + 1) * part_steps, length);
  for (int place = part * part_steps + member; place < end; place += TEAM) {
    const global INPUT *row = x + (matrix * length + place) * inner;
    UNROLL for (int i = 0; i < RUN; i++)
      found[i] = merge_vectors(found[i], read_vector(row + columns[i], (places)place));
  }

  UNROLL for (int i = 0; i < RUN; i++) {
    const int result = matrix * inner + columns[i];
    const int repeated_lanes = first_column + i * VEC - columns[i];  // They are another vector's to write.
#if FLOATS && !IS_ARGMAX && !SPLIT && TEAM == 1
    if (team < tasks && repeated_lanes == 0) {
      STORE_AS(OUTPUT, VEC, FINISH(found[i], length), destination + result, VEC, ALIGNED);
      continue;
    }
#endif
    partial1 lanes[VEC];
    unpack_lanes(found[i], lanes);
#if TEAM > 1
    merge_team(lanes, VEC, member, TEAMS, shared);
#endif
    if (member == 0 && team < tasks) {
      for (int lane = repeated_lanes; lane < VEC; lane++) DELIVER(lanes[lane], result + lane);
    }
  }
}

#endif

#if SPLIT

// A team merges the parts of one of y's elements.
KERNEL void join_parts(const global ACCUMULATOR *restrict partials, global OUTPUT *restrict y, int results, int length,
                       int parts) {
  const int team = get_global_id(0) / TEAM;
  const int member = get_global_id(0) % TEAM;
  const int result = min(team, results - 1);

  partial1 whole[1] = {nothing1()};
  for (int part = member; part < parts; part += TEAM)
    whole[0] = merge1(whole[0], GET_PARTIAL(partials, result * parts + part));
#if TEAM > 1
  local ACCUMULATOR shared[GROUP * WORDS];
  merge_team(whole, 1, member, 1, shared);
#endif
  if (member == 0 && team < results) write_result(whole[0], y + result, length);
}

#endif
