set(SIMMER_TARGET cortex-m0plus)
set(simmer_triple arm-none-eabi)
set(simmer_flags "-mthumb -mcpu=cortex-m0plus -mfloat-abi=soft")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
