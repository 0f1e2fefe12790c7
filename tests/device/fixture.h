/* What the real driver's tests share. Each test runs in its own process, so the fakes start afresh. */
#ifndef WEIR_TESTS_DEVICE_FIXTURE_H
#define WEIR_TESTS_DEVICE_FIXTURE_H

#include <string.h>

#include <criterion/criterion.h>

#include "device/driver.h"
#include "tests/device/fake.h"

#define OK(call) cr_assert_eq(call, WEIR_OK, "%s", weir_last_error())

#define FAILS(call, status, words)                                                                           \
    do {                                                                                                     \
        weir_status got_ = (call);                                                                           \
        cr_assert_eq(got_, status, "%s: %s", weir_status_name(got_), weir_last_error());                     \
        cr_assert(strstr(weir_last_error(), words), "no \"%s\" in: %s", words, weir_last_error());           \
    } while (0)

/* NULL until a test opens it. */
extern weir_driver *driver;

/* Opens the driver on the fakes, and both of its devices. */
void start(void);
void start_with_nccl(const char *nccl_path);

/* Closes the driver, and fails if a rule was broken or a context is still retained. */
void finish(void);

void fail_with(const char *function, CUresult result);

#endif
