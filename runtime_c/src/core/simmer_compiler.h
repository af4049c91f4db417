/* Compiler attributes, static assertions and aliasing types that the runtime shares. */
#ifndef SIMMER_COMPILER_H
#define SIMMER_COMPILER_H

#include <stddef.h>
#include <stdint.h>

/* This precedes the definition of each exported function. simmer_abi.h explains why. */
#define SIMMER_WEAK __attribute__((weak))

#define SIMMER_ALWAYS_INLINE __attribute__((always_inline)) static inline

/* These fail to compile if the assertion is false, because C99 rejects an array of negative size. */
#define SIMMER_STATIC_ASSERT(name, condition) typedef char simmer_assert_##name[(condition) ? 1 : -1]
#define SIMMER_ASSERT_OFFSET(type, field, offset) \
    SIMMER_STATIC_ASSERT(type##_##field##_offset, offsetof(type, field) == (offset))
#define SIMMER_ASSERT_SIZE(type, size) SIMMER_STATIC_ASSERT(type##_size, sizeof(type) == (size))

/* Scratch memory and packed weights are accessed in several widths, so these types may alias any other. */
typedef uint32_t __attribute__((may_alias)) simmer_aliased_u32;
typedef int16_t __attribute__((may_alias)) simmer_aliased_i16;
typedef uint32_t __attribute__((may_alias, aligned(1))) simmer_unaligned_u32;

#endif
