/* What must hold after a sticky error, wherever in a scenario it came. Every block can still be freed, but no
 * pool of that device gives out memory again. No call waits or spins, though gates stay closed and work never
 * ends. The other device goes on, and destroying the allocator leaves nothing on the host. */
#ifndef WEIR_TESTS_FAULTS_AFTERMATH_H
#define WEIR_TESTS_FAULTS_AFTERMATH_H

#include <stdbool.h>

bool some_device_is_lost(void);

/* Destroys the allocator. */
void check_aftermath(void);

#endif
