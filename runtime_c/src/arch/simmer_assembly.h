/* Defines microkernels in file-scope assembly.
 *
 * No compiler option reaches code at file scope: a stack protector, a profiler or a frame pointer can neither
 * add instructions to a microkernel nor take its registers. The assembler unrolls each microkernel for one
 * layer's shape, from symbols that the defining macro sets. Symbols named .Lsp_* are offsets of stack slots.
 */
#ifndef SIMMER_ASSEMBLY_H
#define SIMMER_ASSEMBLY_H

#include "simmer_abi.h"

#define SIMMER_STRINGIFY_TOKENS(value) #value
#define SIMMER_STRINGIFY(value) SIMMER_STRINGIFY_TOKENS(value)

/* With branch target identification, the target of an indirect call must start with BTI. */
#ifdef __ARM_FEATURE_BTI_DEFAULT
#define SIMMER_ASM_LANDING_PAD "bti\n"
#else
#define SIMMER_ASM_LANDING_PAD ""
#endif

/* Under link-time optimization, Clang assembles file-scope text without the features of -mcpu, such as
 * Helium. For Clang the text is therefore inside a function that is never called. It still emits its own
 * section. */
#ifdef __clang__
#define SIMMER_ASM_EMIT(name, text)                          \
    __attribute__((used)) static void name##_container(void) \
    {                                                        \
        __asm__(text);                                       \
    }

#else
#define SIMMER_ASM_EMIT(name, text) __asm__(text);
#endif

/* clang-format off */

/* Declares `result name parameters`, and defines it as `instructions`, which must follow the AAPCS. */
#define SIMMER_ASM_FUNCTION(result, name, parameters, instructions)                                 \
    SIMMER_ASM_SYMBOL(result, name, parameters, #name "_abi" SIMMER_STRINGIFY(SIMMER_ABI_VERSION),  \
                      instructions)

/* The symbol is weak rather than local, because link-time optimization may put its callers in another
 * partition. It may also concatenate the assembly of several models, so `.ifndef` skips a second
 * definition. */
#define SIMMER_ASM_SYMBOL(result, name, parameters, symbol, instructions)                           \
    __attribute__((visibility("hidden"))) result name parameters __asm__(symbol);                   \
    SIMMER_ASM_EMIT(name,                                                                           \
    ".ifndef " symbol "\n"                                                                          \
    ".pushsection .text." symbol ", \"axG\", %progbits, " symbol ", comdat\n"                       \
    ".syntax unified\n"                                                                             \
    ".thumb\n"                                                                                      \
    ".p2align 2\n"                                                                                  \
    ".weak " symbol "\n"                                                                            \
    ".hidden " symbol "\n"                                                                          \
    ".type " symbol ", %function\n"                                                                 \
    ".thumb_func\n"                                                                                 \
    symbol ":\n"                                                                                    \
    SIMMER_ASM_LANDING_PAD                                                                          \
    instructions                                                                                    \
    ".size " symbol ", . - " symbol "\n"                                                            \
    ".popsection\n"                                                                                 \
    ".endif\n")

/* Sets an assembler symbol to a C constant expression that the assembler can also evaluate. */
#define SIMMER_ASM_SET(symbol, value) ".set " symbol ", " SIMMER_STRINGIFY(value) "\n"

/* Deletes the assembler macros in `names`, so that the next microkernel can define them again. */
#define SIMMER_ASM_PURGE(names)                                                                     \
    ".irp name, " names "\n"                                                                        \
    "    .purgem \\name\n"                                                                          \
    ".endr\n"

/* Sets the symbols of a simmer_depthwise_shape. One kernel column has .Lfull_pair_count pairs of taps, and is
 * stored in .Lcolumn_words words. */
#define SIMMER_ASM_SET_DEPTHWISE_SHAPE(kernel_height, kernel_width, stride_y, stride_x, patch_width, \
                                       row_pair_stride)                                              \
    SIMMER_ASM_SET(".Lkernel_height", kernel_height)                                                 \
    SIMMER_ASM_SET(".Lkernel_width", kernel_width)                                                   \
    SIMMER_ASM_SET(".Lstride_y", stride_y)                                                           \
    SIMMER_ASM_SET(".Lstride_x", stride_x)                                                           \
    SIMMER_ASM_SET(".Lpatch_width", patch_width)                                                     \
    SIMMER_ASM_SET(".Lrow_pair_stride", row_pair_stride)                                             \
    ".set .Lfull_pair_count, .Lkernel_height / 2\n"                                                  \
    "    .if .Lstride_y & 1\n"                                                                       \
    "        .set .Lcolumn_words, .Lfull_pair_count + (.Lkernel_height - 1) / 2\n"                   \
    "    .else\n"                                                                                    \
    "        .set .Lcolumn_words, .Lfull_pair_count + (.Lkernel_height & 1)\n"                       \
    "    .endif\n"

/* clang-format on */

#endif
