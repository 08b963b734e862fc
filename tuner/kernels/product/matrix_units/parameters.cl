// The kernel's parameters, which its functions pass on as OWN_ARGUMENTS. matrix_units.cl lists the macros.
//
//   a, b, the epilogue's, c   as in ../product.cl. Before a SECOND_LAUNCH, `c` is the buffer of partial sums
//   maps                      with TENSOR_MAPS, as in tensor_maps.cl
//   parts, arrivals           with JOIN, as in joining.cl

#define SECOND_LAUNCH (SPLIT > 1 && !JOIN)

#if SECOND_LAUNCH
#define STORED_TYPE SUM
#else
#define STORED_TYPE C_TYPE
#endif

#if TENSOR_MAPS
#define MAPS_PARAMETER , global uchar *maps
#define MAPS_ARGUMENT , maps
#else
#define MAPS_PARAMETER
#define MAPS_ARGUMENT
#endif

#if JOIN
#define JOIN_PARAMETERS , global float4 *parts, global uint *arrivals
#define JOIN_ARGUMENTS , parts, arrivals
#else
#define JOIN_PARAMETERS
#define JOIN_ARGUMENTS
#endif

#define OWN_PARAMETERS                                      \
  M_PARAMETER const global A_TYPE *restrict a, B_PARAMETER, \
      EPILOGUE_PARAMETERS global STORED_TYPE *restrict c MAPS_PARAMETER JOIN_PARAMETERS
#define OWN_ARGUMENTS M_ARGUMENT a, b, EPILOGUE_ARGUMENTS c MAPS_ARGUMENT JOIN_ARGUMENTS
