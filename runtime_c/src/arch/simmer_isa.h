/* Detects the instruction sets that the compiler's flags enable.
 *
 * All dispatch follows one convention. A file includes the header of every instruction set unconditionally,
 * fastest first, and the scalar header last. Each of those headers is empty unless its instruction set is
 * enabled and no earlier header has defined its SIMMER_HAS_* macro. A firmware directory omits the headers of
 * other cores together with the lines that include them, and the next header in the list applies instead. */
#ifndef SIMMER_ISA_H
#define SIMMER_ISA_H

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Simmer packs its weights for a little-endian processor"
#endif

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define SIMMER_THUMB1
#ifdef __thumb2__
#define SIMMER_THUMB2
#endif
#ifdef __ARM_FEATURE_DSP
#define SIMMER_DSP
#endif
#ifdef __ARM_FEATURE_MVE
#define SIMMER_HELIUM
#endif
#elif defined(__ARM_NEON)
#define SIMMER_NEON
#endif

#ifdef __SSE2__
#define SIMMER_SSE2
#endif
#ifdef __AVX2__
#define SIMMER_AVX2
#endif

#endif
