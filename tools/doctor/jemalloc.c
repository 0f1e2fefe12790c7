#include "tools/doctor/jemalloc.h"

#define WITHOUT "small buffers take the large-buffer path, without jemalloc"
#define INSTALL                                                                                              \
    "install jemalloc 5.3 or later (apt-get install libjemalloc2, or conda-forge's jemalloc-local), or "     \
    "name "                                                                                                  \
    "its file in the option jemalloc_library"

struct jemalloc_verdict weir_jemalloc_verdict(const struct jemalloc *jemalloc)
{
    static const struct jemalloc_verdict verdicts[] = {
        [JEMALLOC_MISSING] = {"missing", WITHOUT, INSTALL},
        [JEMALLOC_UNUSABLE] = {"unusable", WITHOUT, INSTALL},
        [JEMALLOC_NEEDS_TUNABLE] =
            {"needs_tunable",
             "jemalloc is installed, but loads only in a program started with room for "
             "it; in any other, " WITHOUT,
             "start the program with weir run, or with GLIBC_TUNABLES=" JEMALLOC_TUNABLE
             "=" JEMALLOC_TUNABLE_VALUE "; conda-forge's jemalloc-local needs neither"},
        [JEMALLOC_LOADED] = {"loaded", "small buffers come from jemalloc", ""},
        [JEMALLOC_OFF] = {"off", WITHOUT, ""}};
    return verdicts[jemalloc->state];
}
