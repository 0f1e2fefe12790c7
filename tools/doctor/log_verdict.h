/* What a log's tallies prove about each path: a pure function.
 *
 * A line of use or of failure is proof. The lack of one is proof only where the log shows that the subsystem
 * which prints it was on, and NCCL's version words it as expected; otherwise the answer is unknown. */
#ifndef WEIR_TOOLS_DOCTOR_LOG_VERDICT_H
#define WEIR_TOOLS_DOCTOR_LOG_VERDICT_H

#include "tools/doctor/nccl_log.h"

#define LOG_ADVICE "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,REG,TUNING"

enum use {
    USE_USED,
    USE_PARTLY,
    USE_FELL_BACK,
    USE_NEVER_TRIED,
    USE_NOT_USED, /* it fell back or was never tried, and NCCL does not log which */
    USE_UNKNOWN,
    USE_COUNT
};

enum reason {
    REASON_NONE,
    REASON_NO_INFO,
    REASON_NO_REG,
    REASON_NO_TUNING,
    REASON_NOT_RANK_0,
    REASON_OTHER_VERSION,
    REASON_SKIPPED,
    REASON_ONE_RANK,
    REASON_NO_MULTICAST,
    REASON_NVLS_NOT_PICKED,
    REASON_NVLS_UNREGISTERED,
    REASON_NVLS_REFUSED,
    REASON_NO_WINDOWS_YET,
    REASON_WINDOWS_UNSUPPORTED,
    REASON_WINDOW_MISALIGNED,
    REASON_OTHER_KERNELS,
    REASON_IPC_REFUSED,
    REASON_SOCKETS,
    REASON_NETWORK_REFUSED,
    REASON_NO_OCCASION,
    REASON_COUNT
};

struct log_verdict {
    enum use use;
    enum reason reason;
};

struct log_verdict weir_log_verdict(const struct nccl_log *log, const struct log_process *process,
                                    enum path path);

struct label weir_use_label(enum use use);
struct label weir_reason_label(enum reason reason);

/* What kind of file it is. The text is empty for a log with lines at the INFO level. */
struct label weir_log_kind(const struct nccl_log *log);

#endif
