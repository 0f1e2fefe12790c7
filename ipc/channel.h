/* Messages with file descriptors between two processes of one user, over a Unix socket.
 *
 * The socket's name is abstract, so no file is left behind, and any user can see it and connect to it. Each
 * end therefore checks the other's user before it says anything. Every wait is bounded, no descriptor
 * survives an exec, and nothing raises SIGPIPE. There is no shared state. */
#ifndef WEIR_IPC_CHANNEL_H
#define WEIR_IPC_CHANNEL_H

#include <weir/status.h>
#include <weir/types.h>

enum {
    CHANNEL_MOST_DESCRIPTORS = 17
};

struct channel_name {
    uint64_t words[2];
};

struct descriptors {
    size_t count;
    int items[CHANNEL_MOST_DESCRIPTORS];
};

weir_status weir_random_bytes(void *bytes, size_t size);

/* The name is made of random bytes. */
weir_status weir_channel_listen(const struct channel_name *name, int *listener);

/* Does not wait for a connection to come. */
weir_status weir_channel_accept(int listener, int *channel);

weir_status weir_channel_connect(const struct channel_name *name, int *channel);

/* A message arrives whole and with exactly this size, or not at all. The descriptors stay the sender's. */
weir_status weir_channel_send(int channel, const void *message, size_t size, const struct descriptors *sent);
weir_status weir_channel_receive(int channel, void *message, size_t size, int seconds,
                                 struct descriptors *received);

void weir_descriptors_close(struct descriptors *descriptors);

#endif
