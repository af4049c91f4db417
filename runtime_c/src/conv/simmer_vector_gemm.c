#include "simmer_vector_gemm.h"

#include "simmer_view.h"

SIMMER_VECTOR_GEMM(SIMMER_WEAK, simmer_vector_gemm, 0)
