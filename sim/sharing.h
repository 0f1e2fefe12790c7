/* Memory that other processes and devices use.
 *
 * Allocators on one machine stand for processes. An exported handle is a real file descriptor, which can
 * cross a socket; unlike CUDA's it does not keep its memory alive, so it must be imported while that is
 * mapped. No simulated memory is cudaMalloc's, so legacy IPC refuses all of it. Any two devices can be peers.
 */
#ifndef WEIR_SIM_SHARING_H
#define WEIR_SIM_SHARING_H

#include "device/driver.h"

void weir_sim_sharing_install(weir_driver *driver);

#endif
