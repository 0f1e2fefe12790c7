/* Other devices that use this one's memory.
 *
 * The driver remembers a device's peers and gives them every later mapping, so admitting one only has to go
 * over what is mapped already.
 *
 * No fence here can cover a peer's stream, so each such stream gets a relay: a stream of this device that
 * runs nothing. Blocks are recorded on the relay, and just before one is freed the relay is made to wait for
 * the peer's stream. The usual fence then covers the peer's work, and no other stream waits. */
#ifndef WEIR_POOLS_PEERS_H
#define WEIR_POOLS_PEERS_H

#include "pools/block.h"

/* In both, peer is another device, and has started. */
weir_status weir_peer_admit(struct device *device, int peer);

/* Replaces a stream of peer by its relay. */
weir_status weir_peer_relay(struct device *device, int peer, weir_stream *stream);

/* Opens a range of whole mappings, which may be empty, to the peers. */
weir_status weir_peers_grant(struct device *device, weir_address address, uint64_t size);

/* Brings the relays on which a block is recorded up to date. */
weir_status weir_peers_catch_up(struct device *device, const struct block *block);

/* For the device's closing. Goes on past a failure, and returns it. */
weir_status weir_peers_destroy(struct device *device);

#endif
