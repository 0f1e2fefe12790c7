#include "base/witness.h"

_Thread_local const void *weir_locks_held[LOCK_RANKS];
