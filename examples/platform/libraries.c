#include "libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct symbol {
    const char *name;
    void *field; /* a function pointer's address */
};

#define TEXT_OF(name) #name
#define SYMBOL(name) {TEXT_OF(name), &library->name},

static bool find_symbols(void *handle, const struct symbol *symbols, size_t count, char *reason)
{
    for (size_t i = 0; i < count; i++) {
        void *address = handle ? dlsym(handle, symbols[i].name) : NULL;
        if (!address) {
            (void)snprintf(reason, MACHINE_TEXT_SIZE, "%s", dlerror());
            return false;
        }
        memcpy(symbols[i].field, &address, sizeof address);
    }
    return true;
}

static bool find_cuda(struct cuda_library *library, char *reason)
{
    const struct symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};
    return find_symbols(dlopen("libcuda.so.1", RTLD_NOW), symbols, sizeof symbols / sizeof *symbols, reason);
}

/* Every rank is on this host, so NCCL has no business on any other interface. */
static void keep_nccl_on_loopback(void)
{
    (void)setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    (void)setenv("NCCL_NET", "Socket", 1);
    (void)setenv("NCCL_IB_DISABLE", "1", 1);
    (void)setenv("NCCL_MNNVL_ENABLE", "0", 1);
    (void)setenv("NCCL_RAS_ENABLE", "0", 1);
}

bool nccl_load(struct nccl_library *library, char reason[MACHINE_TEXT_SIZE])
{
    const struct symbol symbols[] = {NCCL_FUNCTIONS(SYMBOL)};
    keep_nccl_on_loopback();
    void *handle = dlopen("libnccl.so.2", RTLD_NOW);
#ifdef MACHINE_NCCL_PATH
    if (!handle)
        handle = dlopen(MACHINE_NCCL_PATH, RTLD_NOW);
#endif
    return find_symbols(handle, symbols, sizeof symbols / sizeof *symbols, reason);
}

const char *cuda_error_name(const struct cuda_library *cuda, CUresult result)
{
    const char *name = NULL;
    return cuda->cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an unknown CUDA error";
}

bool cuda_load(struct cuda_library *cuda, char reason[MACHINE_TEXT_SIZE])
{
    /* Streams that share a hardware queue would stall behind each other's gates. */
    (void)setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    if (!find_cuda(cuda, reason))
        return false;
    CUresult result = cuda->cuInit(0);
    if (result != CUDA_SUCCESS)
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "cuInit: %s", cuda_error_name(cuda, result));
    return result == CUDA_SUCCESS;
}

void machine_share_gpu(int rank)
{
    char host[32];
    (void)snprintf(host, sizeof host, "weir-rank-%d", rank);
    (void)setenv("NCCL_HOSTID", host, 1);
}

struct gpu_count {
    int gpus;
    char reason[MACHINE_TEXT_SIZE];
};

static _Noreturn void take_gpu_count(int pipe_end)
{
    struct gpu_count gpu_count = {.reason = "the driver sees no device"};
    struct cuda_library cuda;
    if (cuda_load(&cuda, gpu_count.reason) && cuda.cuDeviceGetCount(&gpu_count.gpus) != CUDA_SUCCESS)
        gpu_count.gpus = 0;
    _exit(write(pipe_end, &gpu_count, sizeof gpu_count) == (ssize_t)sizeof gpu_count ? 0 : 1);
}

int machine_count_gpus(char reason[MACHINE_TEXT_SIZE])
{
    int ends[2];
    if (pipe(ends) != 0) {
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "pipe: %s", strerror(errno));
        return 0;
    }
    pid_t child = fork();
    if (child == 0)
        take_gpu_count(ends[1]);
    close(ends[1]);
    struct gpu_count gpu_count;
    if (read(ends[0], &gpu_count, sizeof gpu_count) != (ssize_t)sizeof gpu_count)
        gpu_count = (struct gpu_count){.reason = "the process that counts the GPUs gave no answer"};
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    memcpy(reason, gpu_count.reason, MACHINE_TEXT_SIZE);
    return gpu_count.gpus;
}
