/* What stands in the way of each zero-copy path: a pure function of a probe and the settings.
 *
 * Every rule is applied, so a path lists all of its blockers and not only the first. A rule about a fact that
 * the probe could not get stays silent, since the missing fact is itself a finding. No rule says that a path
 * works: only a job's log can. */
#ifndef WEIR_TOOLS_DOCTOR_FINDINGS_H
#define WEIR_TOOLS_DOCTOR_FINDINGS_H

#include "device/probe.h"
#include "tools/doctor/paths.h"
#include "tools/doctor/settings.h"

enum finding_kind {
    FINDING_BLOCKER,   /* the path cannot work */
    FINDING_CAUTION,   /* it is narrowed, or may be blocked */
    FINDING_UNCHECKED, /* a condition that cannot be seen from here */
    FINDING_KINDS
};

struct finding {
    enum finding_kind kind;
    unsigned paths;            /* a bit for each that it bears on */
    const char *code, *remedy; /* the remedy is empty for what is unchecked */
    char reason[WEIR_ERROR_TEXT_SIZE + 128];
};

enum {
    MOST_FINDINGS = 64 /* more than there are rules */
};

struct findings {
    size_t count;
    struct finding all[MOST_FINDINGS];
};

void weir_findings_make(const struct probe *probe, const struct settings *settings,
                        struct findings *findings);

static inline bool finding_is(const struct finding *finding, enum finding_kind kind, enum path path)
{
    return finding->kind == kind && finding->paths >> path & 1;
}

bool weir_findings_block(const struct findings *findings, enum path path);

#endif
