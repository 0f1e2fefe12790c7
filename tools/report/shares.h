/* Turns blocks that are grouped by whole stacks into rows for people to read.
 *
 * A row never mixes tags or innermost frames. Such a site is split by the user's own line, and then by one
 * caller after another, for as long as the parts are large enough to matter. Parts that are not go together,
 * and the row says what they have in common. */
#ifndef WEIR_TOOLS_REPORT_SHARES_H
#define WEIR_TOOLS_REPORT_SHARES_H

#include "tools/report/texts.h"

enum {
    MOST_FRAMES = 64 /* that are compared, from the innermost */
};

/* Blocks with the same tag and site or, having neither, the same size. With none of the three, any blocks. */
struct share {
    const char *tag;
    const struct frame *stack; /* one of its stacks */
    const char *own;           /* the user's line, if all of them have the same */
    uint64_t forks;            /* bit n: frame n sets it apart from other blocks of the site */
    uint32_t depth;            /* its stacks have at least this many frames in common, if they have so many */
    uint32_t stacks;
    uint32_t order; /* among shares of equal weight */
    uint64_t size, bytes, blocks;
    uint64_t bytes_before, blocks_before; /* in a comparison */
};

typedef ARRAY_OF(struct share) share_array;

static inline struct share share_at(const char *tag, const struct frame *stack)
{
    return (struct share){tag, stack, stack ? stack->own : NULL, .depth = MOST_FRAMES, .stacks = 1};
}

/* Its bytes or, in a comparison, how far they changed. */
static inline uint64_t weight_of_share(const struct share *share)
{
    return share->bytes > share->bytes_before ? share->bytes - share->bytes_before
                                              : share->bytes_before - share->bytes;
}

/* By tag, innermost frame and size; 0 if those are the same. */
int weir_shares_compare_sites(const struct share *a, const struct share *b);

/* Appends the rows that weigh anything to an empty array, heaviest first, and reorders parts. A part of a
 * site matters if it has one in of_site of that site's weight, or one in of_all of everything's. */
weir_status weir_shares_fold(share_array *parts, unsigned of_site, unsigned of_all, share_array *rows);

/* The same, for a table: a tenth of the site, or 2% of everything. */
weir_status weir_shares_tabulate(share_array *parts, share_array *rows);

/* The rows in which two lists of parts differ. Their texts are kept in one place. */
weir_status weir_shares_compare(const share_array *before, const share_array *after, share_array *rows);

#endif
