/* Orders millions of things by weight in linear time, with a counting sort on the top half of each float. So
 * weights within 1% may stay in their first order. Nothing here keeps state. */
#ifndef WEIR_TOOLS_REPORT_PAGE_RANKING_H
#define WEIR_TOOLS_REPORT_PAGE_RANKING_H

#include <weir/status.h>
#include <weir/types.h>

/* Gives the indices of the weights that are above 0, heaviest first. The caller frees *order. */
weir_status weir_rank_by_weight(const float *weights, size_t count, uint32_t **order, size_t *ranked);

#endif
