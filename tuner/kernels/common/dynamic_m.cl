// M, the rows of a product, as a macro or as a kernel's first argument.
//
// DYNAMIC_M   where it is defined, there is no macro M, and one program serves any number of rows
//
// A kernel or a function that uses M declares M_PARAMETER, and its callers pass M_ARGUMENT. Each ends in its own comma,
// and is empty where M is a macro.
//
// M_HAS_TAIL(tile)   whether the last tile of so many rows may reach past M. The compiler always knows this

#pragma once

#ifdef DYNAMIC_M
#define M_PARAMETER const int M,
#define M_ARGUMENT M,
#define M_HAS_TAIL(tile) ((tile) > 1)
#else
#define M_PARAMETER
#define M_ARGUMENT
#define M_HAS_TAIL(tile) (M % (tile))
#endif
