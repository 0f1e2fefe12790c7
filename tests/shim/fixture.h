/* What the shim's tests share. The program is linked with -lcuda and runs under `weir run`, each test in its
 * own process. */
#ifndef WEIR_TESTS_SHIM_FIXTURE_H
#define WEIR_TESTS_SHIM_FIXTURE_H

#include <criterion/criterion.h>

#include "device/shim.h"
#include "tests/shim/fake_driver.h"

#define DONE(call) cr_assert_eq(call, SUCCESS)

static inline weir_driver *attach(void)
{
    weir_driver *opened;
    cr_assert_eq(weir_driver_open("", FAKE_NCCL, &opened), WEIR_OK, "%s", weir_last_error());
    weir_shim_attach(opened);
    cr_assert(opened->graphs->complete);
    return opened;
}

static inline void attach_and_close(void)
{
    weir_driver *opened = attach();
    opened->close(opened);
}

#endif
