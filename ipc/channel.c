#include "ipc/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

enum {
    CONNECT_SECONDS = 30
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(CHANNEL_MOST_DESCRIPTORS * sizeof(int))];
};

static weir_status system_failure(const char *call)
{
    char text[128];
    return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%s failed: %s", call, strerror_r(errno, text, sizeof text));
}

static weir_status close_on_failure(int descriptor, weir_status status)
{
    if (status != WEIR_OK)
        close(descriptor);
    return status;
}

static int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static weir_status no_answer(int seconds)
{
    return WEIR_FAIL(WEIR_ERROR_TIMEOUT, "the other process did not answer within %d s; is it stopped?",
                     seconds);
}

weir_status weir_random_bytes(void *bytes, size_t size)
{
    return TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) == (ssize_t)size ? WEIR_OK
                                                                          : system_failure("getrandom");
}

static socklen_t address_of(const struct channel_name *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "weir-%016" PRIx64 "%016" PRIx64, name->words[0], name->words[1]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static weir_status open_socket(int *opened)
{
    *opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *opened >= 0 ? WEIR_OK : system_failure("socket");
}

static weir_status check_user(int channel)
{
    struct ucred other;
    socklen_t size = sizeof other;
    if (getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &other, &size) != 0)
        return system_failure("getsockopt");
    if (other.uid != geteuid())
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the other process belongs to user %u, and this one to %u",
                         other.uid, geteuid());
    return WEIR_OK;
}

static weir_status start_listening(int listener, const struct channel_name *name)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    if (bind(listener, (struct sockaddr *)&address, size) != 0)
        return system_failure("bind");
    return listen(listener, SOMAXCONN) == 0 ? WEIR_OK : system_failure("listen");
}

weir_status weir_channel_listen(const struct channel_name *name, int *listener)
{
    WEIR_TRY(open_socket(listener));
    return close_on_failure(*listener, start_listening(*listener, name));
}

weir_status weir_channel_accept(int listener, int *channel)
{
    *channel = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    return *channel >= 0 ? close_on_failure(*channel, check_user(*channel)) : system_failure("accept");
}

/* A full backlog cannot be polled for. */
static weir_status reach(int channel, const struct channel_name *name)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    int64_t deadline = milliseconds() + (int64_t)CONNECT_SECONDS * 1000;
    while (connect(channel, (struct sockaddr *)&address, size) != 0) {
        if (errno == ECONNREFUSED || errno == ENOENT)
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                             "the other process has ended, or is on another host or network namespace");
        if (errno != EAGAIN && errno != EINTR)
            return system_failure("connect");
        if (milliseconds() >= deadline)
            return no_answer(CONNECT_SECONDS);
        poll(NULL, 0, 1);
    }
    return check_user(channel);
}

weir_status weir_channel_connect(const struct channel_name *name, int *channel)
{
    WEIR_TRY(open_socket(channel));
    return close_on_failure(*channel, reach(*channel, name));
}

weir_status weir_channel_send(int channel, const void *message, size_t size, const struct descriptors *sent)
{
    union control control = {.bytes = {0}};
    struct iovec data = {(void *)message, size};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    if (sent->count) {
        size_t bytes = sent->count * sizeof(int);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(bytes);
        memcpy(control.bytes + CMSG_LEN(0), sent->items, bytes);
    }
    return sendmsg(channel, &header, MSG_NOSIGNAL) == (ssize_t)size ? WEIR_OK : system_failure("sendmsg");
}

static weir_status await_message(int channel, int seconds)
{
    struct pollfd wanted = {.fd = channel, .events = POLLIN};
    int64_t deadline = milliseconds() + (int64_t)seconds * 1000;
    for (;;) {
        int64_t left = deadline - milliseconds();
        int ready = poll(&wanted, 1, left > 0 ? (int)left : 0);
        if (ready >= 0)
            return ready ? WEIR_OK : no_answer(seconds);
        if (errno != EINTR)
            return system_failure("poll");
    }
}

static weir_status check_message(const struct msghdr *header, size_t size)
{
    if (header->msg_flags & MSG_CTRUNC)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "this process has too many open files; raise ulimit -n");
    if (!size)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the other process ended or hung up before it answered");
    if (size != header->msg_iov->iov_len || header->msg_flags & MSG_TRUNC)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the other process sent a message of the wrong size");
    return WEIR_OK;
}

weir_status weir_channel_receive(int channel, void *message, size_t size, int seconds,
                                 struct descriptors *received)
{
    union control control;
    struct iovec data = {message, size};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    received->count = 0;
    WEIR_TRY(await_message(channel, seconds));
    ssize_t length = recvmsg(channel, &header, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return system_failure("recvmsg");
    const struct cmsghdr *first = CMSG_FIRSTHDR(&header);
    if (first && first->cmsg_level == SOL_SOCKET && first->cmsg_type == SCM_RIGHTS) {
        received->count = (first->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received->items, control.bytes + CMSG_LEN(0), received->count * sizeof(int));
    }
    weir_status status = check_message(&header, (size_t)length);
    if (status != WEIR_OK)
        weir_descriptors_close(received);
    return status;
}

void weir_descriptors_close(struct descriptors *descriptors)
{
    while (descriptors->count)
        close(descriptors->items[--descriptors->count]);
}
