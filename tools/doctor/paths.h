/* The zero-copy paths, and the pool that they all rest on. */
#ifndef WEIR_TOOLS_DOCTOR_PATHS_H
#define WEIR_TOOLS_DOCTOR_PATHS_H

enum path {
    PATH_NVLS,
    PATH_WINDOWS,
    PATH_IPC,
    PATH_NETWORK,
    PATH_COUNT,
    PATH_POOL = PATH_COUNT
};

/* A word for programs, and words for people. */
struct label {
    const char *key, *text;
};

static inline struct label path_label(enum path path)
{
    static const struct label labels[] = {{"nvls", "NVLink SHARP"},
                                          {"windows", "Symmetric windows"},
                                          {"ipc", "P2P/IPC"},
                                          {"network", "Network"},
                                          {"pool", "Communication pool"}};
    return labels[path];
}

#endif
