/* Which captures each graph and executable was made from.
 *
 * An origin is one capture, or one moment at which an executable was made or changed: nodes that were set by
 * hand may use whatever was live then. Ties lead from handles to origins, and the library is told to release
 * an origin when the last has gone. A graph that another one owns, such as a conditional node's body, is tied
 * to its owner instead, which gets its origins. When in doubt, and when host memory runs out, an origin is
 * kept.
 *
 * The driver reuses a handle at once, so a caller takes a mark before a call that may destroy one, and
 * afterwards cuts only the ties that are older.
 *
 * One lock guards all this. It is never held across a call to the driver, and is held for the graph hooks. */
#ifndef WEIR_SHIM_LINEAGE_H
#define WEIR_SHIM_LINEAGE_H

#include "device/shim_interface.h"
#include "shim/driver.h"

struct origin;

bool lineage_attach(const struct shim_graph_hooks *hooks);

/* Whether every capture is seen. Once that is lost, it stays so. */
void lineage_claim_complete(void);
void lineage_lose_track(void);
bool lineage_is_complete(void);

/* A capture. The first gives NULL if there is no host memory, and the others accept that. */
struct origin *lineage_begin(void);
void lineage_tie(handle graph, struct origin *origin);
void lineage_end(struct origin *origin);

uint64_t lineage_mark(void);
void lineage_cut(handle object, uint64_t mark);

/* The handle is new, so whatever is known of it belongs to an earlier object. */
void lineage_born(handle object);

/* A new graph or node that lives and dies with owner. */
void lineage_embed(handle part, handle owner);

/* A graph, or a node of one, now holds a copy of source. */
void lineage_copy(handle graph, handle source);

/* An executable was set from source, which may be NULL: one node of it, or all if node is NULL. */
void lineage_set(handle executable, handle node, handle source);

void lineage_forget_in_child(void);

#endif
