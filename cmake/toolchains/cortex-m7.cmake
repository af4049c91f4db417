set(SIMMER_TARGET cortex-m7)
set(simmer_triple arm-none-eabi)
set(simmer_flags "-mthumb -mcpu=cortex-m7 -mfloat-abi=soft")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
