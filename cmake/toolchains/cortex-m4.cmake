set(SIMMER_TARGET cortex-m4)
set(simmer_triple arm-none-eabi)
set(simmer_flags "-mthumb -mcpu=cortex-m4 -mfloat-abi=soft")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
