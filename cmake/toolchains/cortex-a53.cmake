set(SIMMER_TARGET cortex-a53)
set(simmer_triple aarch64-linux-gnu)
set(simmer_flags "-mcpu=cortex-a53")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
