/* Finds a library in NVIDIA's wheels, which PyTorch brings, and prefers to the machine's own. */
#ifndef WEIR_TOOLS_WHEELS_H
#define WEIR_TOOLS_WHEELS_H

#include <limits.h>
#include <stdbool.h>

#define WHEEL_NCCL "nccl/lib/libnccl.so.2"

/* Looks for nvidia/NAME beside Weir's own package, and then where the python3 on PATH would. */
bool weir_wheel_file(const char *name, char path[static PATH_MAX]);

#endif
