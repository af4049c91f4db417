#include "simmer_vector_gemm_params.h"
#include "simmer_view.h"
#include "simmer_helium_vector_depthwise.h"
#include "simmer_neon_vector_depthwise.h"
#include "simmer_scalar_vector_depthwise.h"

SIMMER_WEAK void simmer_vector_depthwise(const simmer_vector_gemm_params *params, const int8_t *patches,
                                         int8_t *output, uint32_t pixel_count)
{
    simmer_vector_depthwise_groups(params, patches, output, pixel_count);
}
