/* Graph captures. What one takes is kept on the stream where it began, and is of use only if the capture
 * stays valid. A stream enters one by beginning it, or by waiting for an event that was recorded in it. The
 * machine's lock is held. */
#ifndef WEIR_SIM_CAPTURE_H
#define WEIR_SIM_CAPTURE_H

#include "sim/stream.h"

/* For a call that is illegal on a capturing stream, or while any stream of device captures. If so, each makes
 * a finding, invalidates the captures and gives WEIR_ERROR_CAPTURING. */
weir_status weir_sim_forbid_capture(weir_sim *sim, struct sim_stream *stream, const char *call);
weir_status weir_sim_forbid_any_capture(weir_sim *sim, struct sim_device *device, const char *call);

/* For a call that a capture takes. On success, stream->origin says whether it is captured. */
weir_status weir_sim_allow_capture(weir_sim *sim, struct sim_stream *stream, const char *call);

/* Makes stream wait for an event from the capture with that id, which began on the stream with that handle.
 */
weir_status weir_sim_capture_join(weir_sim *sim, struct sim_stream *stream, uint64_t origin_handle,
                                  uint64_t capture_id);

#endif
