/* What the libFuzzer targets share. A crash, a leak, a hang or a broken promise is a finding. */
#ifndef WEIR_TESTS_FUZZ_HARNESS_H
#define WEIR_TESTS_FUZZ_HARNESS_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

#define PROMISE(condition) ((condition) ? (void)0 : break_promise(__FILE__, __LINE__, #condition))
_Noreturn void break_promise(const char *file, int line, const char *condition);

/* The path of a file in memory that holds the bytes, until the next call. */
char *file_of(const uint8_t *bytes, size_t count);

#endif
