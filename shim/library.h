/* Starting the library from the shim, through its public calls. There is no lock: those have their own. */
#ifndef WEIR_SHIM_LIBRARY_H
#define WEIR_SHIM_LIBRARY_H

/* Has the default allocator open the driver, which attaches it to the shim. It takes the library that the
 * process has loaded, or else the one beside the shim, and does nothing if there is none. */
void library_start(void);

#endif
